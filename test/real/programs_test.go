//go:build real

package real_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"

	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

// checkout is the top directory, seen from this package's.
const checkout = "../.."

// runIn runs a program in a directory, and returns its output or fails the test.
func runIn(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	output, err := servers.Run(t.Context(), dir, program, args...)
	testbed.Check(t, err)
	return output
}

// run is runIn the top directory.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return runIn(t, checkout, program, args...)
}

// start runs a server until the test ends, and returns once the probe succeeds.
func start(t *testing.T, probe func(context.Context) error, program string, args ...string) {
	t.Helper()
	process, err := servers.Start(t.TempDir(), nil, program, args...)
	testbed.Check(t, err)
	t.Cleanup(func() { finish(t, process) })
	testbed.Check(t, process.Await(t.Context(), probe))
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	testbed.Check(t, err)
	return string(content)
}

// writeFile creates any missing directories, and returns the path.
func writeFile(t testing.TB, path, content string) string {
	t.Helper()
	testbed.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	testbed.Check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func trusting(t *testing.T, caFile string) *tls.Config {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(readFile(t, caFile)))
	return &tls.Config{RootCAs: roots}
}
