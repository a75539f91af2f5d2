//go:build !linux

package servers

import (
	"errors"
	"syscall"
	"time"
)

// Only Linux offers these.

func dieWithParent() *syscall.SysProcAttr { return nil }

func cpuTime(int) (time.Duration, error) { return 0, errors.ErrUnsupported }
