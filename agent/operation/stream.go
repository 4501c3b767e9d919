package operation

import (
	"slices"

	"ranges/agent/api"
)

// stream is the part of a stream that has been produced and not yet consumed, in blocks
// of at most a chunk. Bytes are never overwritten, so a block stays valid without the lock.
type stream struct {
	offset uint64
	blocks [][]byte
	size   int
	ended  bool
}

// chunk returns the first block.
func (s *stream) chunk() []byte {
	if s.size == 0 {
		return nil
	}
	return s.blocks[0]
}

func (s *stream) acknowledge(offset uint64) bool {
	if offset < s.offset || offset-s.offset > uint64(s.size) {
		return false
	}
	for s.offset < offset {
		n := min(int(offset-s.offset), len(s.blocks[0]))
		s.blocks[0], s.offset, s.size = s.blocks[0][n:], s.offset+uint64(n), s.size-n
		// An emptied block that is the last stays, for the room that it may have.
		if len(s.blocks[0]) == 0 && len(s.blocks) > 1 {
			s.blocks[0], s.blocks = nil, s.blocks[1:]
		}
	}
	return true
}

// push takes over a block.
func (s *stream) push(block []byte) {
	if s.size == 0 {
		s.blocks = nil
	}
	if len(block) > 0 {
		s.blocks, s.size = append(s.blocks, slices.Clip(block)), s.size+len(block)
	}
}

// write copies data. A short stream grows as a slice does, and a long one a chunk at a time.
func (s *stream) write(data []byte) {
	for len(data) > 0 {
		long, last := s.offset+uint64(s.size) >= api.Chunk/4, len(s.blocks)-1
		if last < 0 || len(s.blocks[last]) == api.Chunk || long && len(s.blocks[last]) == cap(s.blocks[last]) {
			s.push(nil)
			s.blocks, last = append(s.blocks, make([]byte, 0, map[bool]int{true: api.Chunk}[long])), len(s.blocks)
		}
		room := api.Chunk - len(s.blocks[last])
		if long {
			room = min(room, cap(s.blocks[last])-len(s.blocks[last]))
		}
		n := min(len(data), room)
		s.blocks[last], s.size, data = append(s.blocks[last], data[:n]...), s.size+n, data[n:]
	}
}

func (s *stream) discard() { s.blocks, s.size = nil, 0 }
