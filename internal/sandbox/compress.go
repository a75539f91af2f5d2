package sandbox

import (
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc/encoding"
)

// gRPC has one compressor per name for the whole process, and the last to
// register wins. These plain ones only fill gaps, so that they never displace
// the exporter's.
func init() {
	for _, compressor := range []encoding.Compressor{plainGzip{}, plainZstd{}} {
		if encoding.GetCompressor(compressor.Name()) == nil {
			encoding.RegisterCompressor(compressor)
		}
	}
}

type plainGzip struct{}

func (plainGzip) Name() string                                 { return "gzip" }
func (plainGzip) Compress(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil }
func (plainGzip) Decompress(r io.Reader) (io.Reader, error)    { return gzip.NewReader(r) }

type plainZstd struct{}

func (plainZstd) Name() string                                 { return "zstd" }
func (plainZstd) Compress(w io.Writer) (io.WriteCloser, error) { return zstd.NewWriter(w) }
func (plainZstd) Decompress(r io.Reader) (io.Reader, error) {
	return zstd.NewReader(r, zstd.WithDecoderConcurrency(1))
}
