fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=lakeferry.proto");
    tonic_prost_build::configure().compile_fds(protox::compile(["lakeferry.proto"], ["."])?)?;
    Ok(())
}
