//! The gRPC contracts, generated from `lakeferry.proto`.

tonic::include_proto!("lakeferry.v1");
