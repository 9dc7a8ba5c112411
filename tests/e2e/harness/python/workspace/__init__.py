"""A stand-in for a Databricks workspace: its REST APIs and its catalog, in front of Sail, which executes the SQL."""
