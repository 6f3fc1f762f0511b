fn main() {
    // NCCL unloads a plugin with its last communicator, but our threads and our recording go on.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
