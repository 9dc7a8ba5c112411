//! Batches are large and short-lived. By default glibc hands each one's pages back to the kernel
//! and faults them in again for the next.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn tune() {
    // Memory that is kept in one thread's arena is of no use to the thread that reads the next chunk.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // SAFETY: `mallopt` only sets thresholds, and no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 16 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_ARENA_MAX, cores as i32);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn tune() {}
