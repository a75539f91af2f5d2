package service

import "golang.org/x/sys/unix"

// preferHugePages saves a page fault for every 4 KiB first touched. It is only advice.
func preferHugePages(arena []byte) { _ = unix.Madvise(arena, unix.MADV_HUGEPAGE) }
