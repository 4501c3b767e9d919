package dockerfile

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/moby/buildkit/frontend/dockerui"
	"github.com/moby/buildkit/solver/pb"
	"github.com/opencontainers/go-digest"
	"github.com/tonistiigi/fsutil"
	fstypes "github.com/tonistiigi/fsutil/types"
)

const (
	// maxContext bounds a context, after its .dockerignore.
	maxContext = 512 << 20
	// maxText bounds a Dockerfile or a .dockerignore, as BuildKit does.
	maxText = 16 << 20
)

func readSmall(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxText) {
		return nil, fmt.Errorf("%s is not a file of up to %d MiB", path, maxText>>20)
	}
	return os.ReadFile(path)
}

// openContexts returns the folders that the steps read, less what is ignored, and a digest of the files that they read.
// Other files do not count, or the logs that an eval writes beside its Dockerfile would make every run a new build.
func openContexts(ctx context.Context, steps graph, dirs map[string]string) (map[string]fsutil.FS, digest.Digest, error) {
	folders, sum := map[string]fsutil.FS{}, digest.Canonical.Digester()
	for name, attrs := range steps.sources(localScheme) {
		list := func(key string) (values []string) {
			_ = json.Unmarshal([]byte(attrs[key]), &values) // absent is empty
			return values
		}
		var err error
		if folders[name], err = openContext(ctx, dirs[name], list(pb.AttrExcludePatterns)); err != nil {
			return nil, "", err
		}
		used, err := fsutil.NewFilterFS(folders[name], &fsutil.FilterOpt{IncludePatterns: list(pb.AttrIncludePatterns), FollowPaths: list(pb.AttrFollowPaths)})
		if err == nil {
			err = hashFiles(ctx, used, sum.Hash())
		}
		if err != nil {
			return nil, "", fmt.Errorf("read the context %s: %w", dirs[name], err)
		}
	}
	return folders, sum.Digest(), nil
}

// openContext refuses a context that is too large, having read no more than its listing.
func openContext(ctx context.Context, dir string, ignored []string) (fsutil.FS, error) {
	folder, err := fsutil.NewFS(dir)
	if err == nil {
		folder, err = fsutil.NewFilterFS(folder, &fsutil.FilterOpt{ExcludePatterns: ignored})
	}
	if err != nil {
		return nil, fmt.Errorf("read the context %s: %w", dir, err)
	}
	var total int64
	return folder, folder.Walk(ctx, "/", func(path string, entry fs.DirEntry, err error) error {
		// What cannot be read matters only if a step wants it.
		if err != nil || !entry.Type().IsRegular() {
			return nil //nolint:nilerr // see above
		}
		if info, err := entry.Info(); err == nil {
			total += info.Size()
		}
		if total > maxContext {
			return fmt.Errorf("the context %s passes the limit of %d MiB at %s; list what the build does not need in %s",
				dir, maxContext>>20, path, dockerui.DefaultDockerignoreName)
		}
		return nil
	})
}

// hashFiles writes what BuildKit's own cache tells files apart by, which leaves out their times and owners.
func hashFiles(ctx context.Context, folder fsutil.FS, sum io.Writer) error {
	return folder.Walk(ctx, "/", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		stat := info.Sys().(*fstypes.Stat)
		var content digest.Digest
		if info.Mode().IsRegular() {
			file, err := folder.Open(path)
			if err != nil {
				return err
			}
			defer file.Close()
			if content, err = digest.FromReader(file); err != nil {
				return err
			}
		}
		_, err = fmt.Fprintf(sum, "%q %o %q %q %s\n", path, stat.GetMode(), stat.GetLinkname(), stat.GetXattrs(), content)
		return err
	})
}
