//go:build real

package real_test

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tailrace/tailrace/api"
	"github.com/tailrace/tailrace/internal/testbed"
	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func TestReleaseArchiveRunsTheDemo(t *testing.T) {
	dir := t.TempDir()
	run(t, "make", "dist", "VERSION=v1.2.3", "DIST="+dir, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH)

	if checked := runIn(t, dir, "sha256sum", "--check", "checksums.txt"); strings.Count(checked, ": OK") != 2 {
		t.Errorf("want checksums of the archive and the chart, got:\n%s", checked)
	}
	objects := run(t, "helm", "template", filepath.Join(dir, "tailrace-1.2.3.tgz"), "--values", chartValues("full"))
	if !strings.Contains(objects, "/tailrace:v1.2.3") {
		t.Error("the packaged chart does not use the release's image")
	}
	runIn(t, dir, "tar", "-xzf", "tailrace_1.2.3_"+runtime.GOOS+"_"+runtime.GOARCH+".tar.gz")
	if version := runIn(t, dir, "./sampler", "version"); !strings.Contains(version, "v1.2.3") {
		t.Errorf("the binary calls itself %s", version)
	}
	runIn(t, dir, "./sampler", "demo", "--duration", "10s")
}

// It installs the last commit, not the working tree.
func TestGoInstallRunsTheDemo(t *testing.T) {
	root, err := servers.Root()
	testbed.Check(t, err)
	module := strings.TrimSpace(run(t, "go", "list", "-m"))
	commit := strings.TrimSpace(run(t, "git", "rev-parse", "HEAD"))

	dir := t.TempDir()
	runIn(t, dir, "env", "GOBIN="+dir, "GONOPROXY="+module, "GONOSUMDB="+module,
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+root+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"go", "install", module+"/cmd/sampler@"+commit)
	runIn(t, dir, "./sampler", "demo", "--duration", "10s")
}

func TestComposeConfigsAreValid(t *testing.T) {
	config, err := api.LoadConfig(filepath.Join(checkout, "deploy/compose/sampler.yaml"))
	testbed.Check(t, err)
	testbed.Check(t, config.CheckRunnable())

	collector, err := servers.CollectorBinary()
	testbed.Check(t, err)
	run(t, collector, "validate", "--config", "deploy/compose/collector.yaml")
}
