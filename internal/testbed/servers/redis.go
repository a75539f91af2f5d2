package servers

import (
	"context"
	"os"
	"strconv"
)

// Redis is a redis-server process.
type Redis struct {
	*Process // replaced by Restart
	Port     int
	Addr     string
	URL      string

	dir  string
	args []string
}

// StartRedis starts a server that saves nothing. Args are further options, such
// as "--cluster-enabled", "yes", or "--sentinel" for a Sentinel, which is then
// told what to watch with SENTINEL MONITOR.
func StartRedis(ctx context.Context, dir string, args ...string) (*Redis, error) {
	dir, err := os.MkdirTemp(dir, "redis-") // a Cluster node writes nodes.conf there
	if err != nil {
		return nil, err
	}
	port := FreePort()
	// A Sentinel needs a file that it can rewrite.
	config, err := writeNew(dir, "redis-*.conf", "bind 127.0.0.1\nport "+strconv.Itoa(port)+"\nsave \"\"\n")
	if err != nil {
		return nil, err
	}
	r := &Redis{Port: port, Addr: loopback(port), URL: "redis://" + loopback(port), dir: dir, args: append([]string{config}, args...)}
	if err := r.Restart(ctx); err != nil {
		return nil, err
	}
	return r, nil
}

// Restart starts the server again at its address, killing it first if it still runs.
func (r *Redis) Restart(ctx context.Context) error {
	if r.Process != nil {
		r.Kill()
	}
	process, err := Start(r.dir, nil, "redis-server", r.args...)
	if err != nil {
		return err
	}
	r.Process = process
	return r.Await(ctx, Listens(r.Addr))
}
