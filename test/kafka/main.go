// Command kafka runs Apache Kafka on loopback until it is interrupted, and then
// deletes its data. Arguments are broker properties, each key=value.
//
//	go run ./test/kafka -port 9092 auto.create.topics.enable=true
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/tailrace/tailrace/internal/testbed/servers"
)

func main() {
	port := flag.Int("port", 9092, "port of the plain listener")
	flag.Parse()
	if err := run(servers.KafkaOptions{Port: *port, Properties: flag.Args()}); err != nil {
		log.Fatal(err)
	}
}

func run(options servers.KafkaOptions) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "tailrace-kafka-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	kafka, err := servers.StartKafka(ctx, dir, options)
	if err != nil {
		return err
	}
	defer kafka.Kill()
	fmt.Printf("Kafka is ready on %s\nSCRAM over TLS: %s, user %s, password %s, authority %s\nLog: %s\nTo stop it: Ctrl-C, or kill %d\n",
		kafka.Addr, kafka.SecureAddr, servers.KafkaUser, servers.KafkaPassword, kafka.CAFile, kafka.LogFile, os.Getpid())

	select {
	case <-ctx.Done():
		return nil
	case <-kafka.Exited():
		return fmt.Errorf("the broker ended:\n%s", kafka.LogTail())
	}
}
