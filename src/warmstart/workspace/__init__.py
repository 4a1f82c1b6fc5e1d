"""The directory on this host in which compilers keep their caches. It does no store I/O."""
