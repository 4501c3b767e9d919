package images

import (
	"bytes"
	"os"
)

// Sparse appends to a file, and leaves holes where there are only zeros.
type Sparse struct {
	File *os.File
	// Offset is the size of the file.
	Offset int64
}

var zeros [4096]byte

func (s *Sparse) Write(data []byte) (int, error) {
	end := s.Offset + int64(len(data))
	if err := s.File.Truncate(end); err != nil {
		return 0, err
	}
	// start is where the run of blocks that hold something began.
	for start, at := 0, 0; at < len(data); {
		block := data[at:min(at+len(zeros), len(data))]
		stop := at
		if at += len(block); !bytes.Equal(block, zeros[:len(block)]) {
			if stop = at; at < len(data) {
				continue
			}
		}
		if _, err := s.File.WriteAt(data[start:stop], s.Offset+int64(start)); err != nil {
			return 0, err
		}
		start = at
	}
	s.Offset = end
	return len(data), nil
}
