package api

import (
	"net/url"
	"regexp"
	"strings"
	"time"
)

// The choices of Redis.Mode.
const (
	RedisStandalone = "standalone"
	RedisSentinel   = "sentinel"
	RedisCluster    = "cluster"
)

// Redis configures the store of the live rules.
type Redis struct {
	// `redis://[user:password@]host:port[/db]`, or `rediss://` for TLS. In sentinel mode the host is a sentinel's. Without this, Redis is not used.
	URL Secret `yaml:"url"`
	// The key that holds the rules document.
	Key string `yaml:"key"`
	// How the Redis deployment is laid out.
	Mode string `yaml:"mode" enum:"standalone,sentinel,cluster"`
	// Further sentinels or cluster nodes, as `host:port`.
	Addresses []string `yaml:"addresses"`
	// The ACL user, if not in the URL. It is used only with a password.
	Username string `yaml:"username"`
	// The password, if not in the URL.
	Password Secret `yaml:"password"`
	// A file that holds the password.
	PasswordFile string `yaml:"password_file"`
	// Turns TLS on, as `rediss://` does, and configures it.
	TLS *ClientTLS `yaml:"tls"`
	// For sentinel mode.
	Sentinel Sentinel `yaml:"sentinel"`
	// A record of kept traces that other systems can look up.
	Registry Registry `yaml:"registry"`
}

// Enabled reports whether a Redis is configured.
func (r Redis) Enabled() bool { return r.URL != "" }

// Sentinel configures how the master is found.
type Sentinel struct {
	// The name under which the sentinels know the master.
	MasterName string `yaml:"master_name"`
	// The ACL user at the sentinels.
	Username string `yaml:"username"`
	// The password at the sentinels, if they ask for one.
	Password Secret `yaml:"password"`
}

// Registry configures the record of kept traces.
type Registry struct {
	// Whether to write a key for each kept trace.
	Enabled bool `yaml:"enabled"`
	// What comes before the trace ID in each key.
	KeyPrefix string `yaml:"key_prefix"`
	// How long an entry lives.
	TTL Duration `yaml:"ttl" min:"1s"`
}

func defaultRedis() Redis {
	return Redis{
		Key:      "sampler:rules",
		Mode:     RedisStandalone,
		Registry: Registry{KeyPrefix: "sampler:kept:", TTL: Duration(time.Hour)},
	}
}

// Other braces would leave no way to put the history in the key's cluster slot.
var redisKey = regexp.MustCompile(`^(?:[^{}]+|[^{}]*\{[^{}]+\}[^{}]*)$`)

func (c *checker) redis(r *Redis) {
	if !r.Enabled() {
		// An empty url is how a template turns Redis off; a missing one is a slip.
		c.Require(!c.Written(r) || c.Written(&r.URL), &r.URL, "is required")
		c.Require(!r.Registry.Enabled, &r.Registry.Enabled, "needs redis.url")
		return
	}
	u, err := url.Parse(string(r.URL)) // its error would show the password
	if err != nil || u.Scheme != "redis" && u.Scheme != "rediss" || u.Hostname() == "" || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") {
		c.Failf(&r.URL, "expected redis://[user:password@]host:port[/db] or rediss://...; percent-encode the password, or use the password key")
		return
	}
	c.Require(u.RawQuery == "", &r.URL, "takes no ?options; the keys beside it configure the client")
	_, inURL := u.User.Password()
	c.Require(!c.secret(&r.Password, &r.PasswordFile) || !inURL, &r.URL, "has a password, and so has password or password_file; keep one")
	c.Require(r.Username == "" || u.User.Username() == "", &r.URL, "has a user, and so has username; keep one")
	c.Require(redisKey.MatchString(r.Key), &r.Key, "cannot be empty, and may have braces only as one {hash tag}")
	c.clientTLS(r.TLS)
	if r.TLS != nil {
		c.Require(!r.TLS.Insecure || u.Scheme == "redis", &r.TLS.Insecure, "contradicts rediss:// in the url")
	}
	for i := range r.Addresses {
		c.address(&r.Addresses[i])
	}
	c.Require(len(r.Addresses) == 0 || r.Mode != RedisStandalone, &r.Addresses, "needs mode: sentinel or mode: cluster")
	if r.Mode == RedisSentinel {
		r.Sentinel.Password.trimNewline()
		c.Require(r.Sentinel.MasterName != "", &r.Sentinel.MasterName, "is required in sentinel mode")
	} else {
		c.Require(r.Sentinel == Sentinel{}, &r.Sentinel, "needs mode: sentinel")
	}
	c.Require(r.Mode != RedisCluster || strings.Trim(u.Path, "/0") == "", &r.URL, "a cluster has only database 0")
}
