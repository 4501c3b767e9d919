package assets

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"ranges/images"
)

// An assets file is a zstd stream with a checksum. It contains a tar archive, whose first file is the index.
// The index names the other top-level entries, each of which is the directory of a cache entry.
const (
	formatVersion = 1
	indexName     = "index.json"
	maxIndexBytes = 1 << 20
	kernelName    = "kernel"
)

// index describes an assets file.
type index struct {
	Version int `json:"version"`
	// Exporter is the version of rangectl that wrote the file.
	Exporter string `json:"exporter"`
	// Tools and Images are cache keys, which are also the names of their directories in the archive.
	Tools  []string `json:"tools"`
	Images []string `json:"images"`
}

// decodeIndex refuses an index that names anything but the cache entries that this release would make.
func decodeIndex(reader io.Reader) (*index, error) {
	var decoded index
	if err := json.NewDecoder(io.LimitReader(reader, maxIndexBytes)).Decode(&decoded); err != nil {
		return nil, fmt.Errorf("decode %s: %w", indexName, err)
	}
	if decoded.Version != formatVersion {
		return nil, fmt.Errorf("it has format %d, and this rangectl reads format %d", decoded.Version, formatVersion)
	}
	var knownKeys []string
	for _, tool := range images.FetchedTools {
		knownKeys = append(knownKeys, tool.FetchedKey())
	}
	for _, definition := range images.Catalog {
		knownKeys = append(knownKeys, definition.EntryKey())
	}
	for _, key := range slices.Concat(decoded.Tools, decoded.Images) {
		if !slices.Contains(knownKeys, key) {
			return nil, fmt.Errorf("its entry %q is for rangectl %q; export it again with this release", key, decoded.Exporter)
		}
	}
	return &decoded, nil
}
