// Overrun is the workload of make test-cluster. Like a server that downloads a model, it writes
// more than its ephemeral-storage limit before it listens, and so it is never Ready.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

// size is eight times the limit in run.sh, and too little to harm a node.
const size = 16 << 20

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if err := fill(os.TempDir()); err != nil {
		log.Panic(err)
	}
	log.Printf("Wrote %d bytes: waiting to be evicted", size)
	<-ctx.Done()
}

// fill writes one file, which a restart replaces. A file system cannot compress its random bytes.
func fill(dir string) error {
	file, err := os.Create(filepath.Join(dir, "overrun"))
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.Reader, size)
	return errors.Join(err, file.Sync(), file.Close())
}
