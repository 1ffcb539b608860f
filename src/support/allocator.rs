//! Keeps the GNU C library's allocator from holding memory that is not in use. Other allocators
//! need no help.

/// Makes all threads share one heap.
pub fn use_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only sets a limit of the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// By itself the allocator gives back only the end of a heap, so in a long run the free pages
/// between small, lasting values would add up.
pub fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
}
