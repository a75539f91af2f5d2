package service

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// mapArena gets the cache's memory from the system. On the Go heap it would
// entitle the collector to as much garbage again, all of it fresh pages.
func mapArena(size int) (arena []byte, unmap func(), err error) {
	if size == 0 {
		return nil, func() {}, nil
	}
	arena, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE|unix.MAP_NORESERVE)
	if err != nil {
		return nil, nil, fmt.Errorf("reserving %d MiB for the cache: %w", size/mib, err)
	}
	preferHugePages(arena)
	return arena, func() { _ = unix.Munmap(arena) }, nil // it fails only for memory that is not mapped
}
