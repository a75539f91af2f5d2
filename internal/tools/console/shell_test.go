package console

import (
	"os/exec"
	"testing"
)

func TestAShellReadsBackAnyPath(t *testing.T) {
	for _, path := range []string{"/tmp/a-1/b.yaml", `/Jo's "files"/$HOME; *`} {
		if got, err := exec.CommandContext(t.Context(), "sh", "-c", "printf %s "+ShellWord(path)).Output(); string(got) != path {
			t.Errorf("got %s, %v; want %s", got, err, path)
		}
	}
}
