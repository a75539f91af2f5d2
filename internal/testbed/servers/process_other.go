//go:build !linux

package servers

import "syscall"

// Only Linux offers this.
func dieWithParent() *syscall.SysProcAttr { return nil }
