package kafka

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kgo"
)

// usualBatch is twice what producers put in a batch by default.
const usualBatch = 2 << 20

// codecs is what decompressing needs. It is pooled, so there are only as many as cores at work.
type codecs struct {
	buffer []byte
	gzip   gzip.Reader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
}

var codecPool = sync.Pool{New: func() any {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderLowmem(false),
		zstd.IgnoreChecksum(true)) // the batch has its own
	if err != nil {
		panic(err) // the options are constant
	}
	return &codecs{buffer: make([]byte, 0, usualBatch), lz4: lz4.NewReader(nil), zstd: decoder}
}}

var errNoRoom = errors.New("no room")

// decode fills dst's capacity at most, or fails with errNoRoom.
func (c *codecs) decode(dst, src []byte, codec kgo.CompressionCodecType) (out []byte, err error) {
	switch codec {
	case kgo.CodecGzip:
		if err := c.gzip.Reset(bytes.NewReader(src)); err != nil {
			return nil, err
		}
		return fill(dst, &c.gzip)
	case kgo.CodecLz4:
		c.lz4.Reset(bytes.NewReader(src))
		return fill(dst, c.lz4)
	case kgo.CodecSnappy:
		return unsnap(dst, src)
	case kgo.CodecZstd:
		if out, err = c.zstd.DecodeAll(src, dst); errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return nil, errNoRoom
		}
		return out, err
	default:
		return nil, fmt.Errorf("unknown compression %d", codec)
	}
}

// unsnap takes both forms in use: Java's framing, and a bare block.
func unsnap(dst, src []byte) ([]byte, error) {
	if bytes.HasPrefix(src, []byte("\x82SNAPPY\x00")) {
		out, err := xerial.DecodeCapped(dst, src)
		if errors.Is(err, xerial.ErrDstTooSmall) {
			return nil, errNoRoom
		}
		return out, err
	}
	if size, err := s2.DecodedLen(src); err == nil && size > cap(dst) {
		return nil, errNoRoom
	}
	return s2.Decode(dst, src)
}

func fill(dst []byte, r io.Reader) ([]byte, error) {
	for len(dst) < cap(dst) {
		n, err := r.Read(dst[len(dst):cap(dst)])
		dst = dst[:len(dst)+n]
		if errors.Is(err, io.EOF) {
			return dst, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errNoRoom
}
