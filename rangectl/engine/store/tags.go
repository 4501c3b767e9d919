package store

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"ranges/images"
	"ranges/rangectl/api"
	"ranges/rangectl/plan"
)

// userPrefix begins the stored name of a tag that belongs to one uid.
const userPrefix = "uid-"

// storedName is where a uid's tag is kept. Root's keep their own names, for ctr's sake.
func storedName(uid uint32, name string) string {
	if uid == 0 && images.Lookup(name) == nil && !strings.HasPrefix(name, userPrefix) {
		return name
	}
	return fmt.Sprintf("%s%d/%s", userPrefix, uid, name)
}

// ownName is the inverse of storedName.
func ownName(uid uint32, stored string) (name string, own bool) {
	name = strings.TrimPrefix(stored, fmt.Sprintf("%s%d/", userPrefix, uid))
	return name, storedName(uid, name) == stored
}

// spellings returns the names under which a tag may be kept. One that hides a
// catalog image is kept under the catalog's name, to spare most starts the search.
func spellings(name string) []string {
	if short := images.ShortName(name); images.Lookup(short) != nil {
		return slices.Compact([]string{name, short})
	}
	return images.Spellings(name)
}

// Check refuses a name that is neither one of the uid's tags nor in the catalog.
func (s *Store) Check(ctx context.Context, uid uint32, name string) error {
	if images.Lookup(images.ShortName(name)) != nil {
		return nil
	}
	_, err := s.find(ctx, images.Cache{}, uid, name)
	return err
}

// findTag returns the uid's tag of that name. Any of its images answers to a name that pins its digest.
func (s *Store) findTag(ctx context.Context, uid uint32, name string) (ctrimages.Image, error) {
	for _, spelling := range spellings(name) {
		if image, err := s.Client.ImageService().Get(ctx, storedName(uid, spelling)); !errdefs.IsNotFound(err) {
			return image, err
		}
	}
	if pin := images.Pin(name); pin != "" {
		records, err := s.Client.ImageService().List(ctx, fmt.Sprintf("target.digest==%q", pin))
		if err != nil {
			return ctrimages.Image{}, err
		}
		for _, record := range records {
			if _, own := ownName(uid, record.Name); own || images.Lookup(record.Name) != nil {
				return record, nil
			}
		}
	}
	return ctrimages.Image{}, errdefs.ErrNotFound
}

// find returns the uid's tag of that name, or else the catalog's image, building it if need be.
func (s *Store) find(ctx context.Context, cache images.Cache, uid uint32, name string) (ctrimages.Image, error) {
	image, err := s.findTag(ctx, uid, name)
	if !errdefs.IsNotFound(err) {
		return image, err
	}
	if definition := images.Lookup(images.ShortName(name)); definition != nil {
		return s.catalogImage(ctx, cache, definition)
	}
	var catalog []string
	for _, d := range images.Catalog {
		catalog = append(catalog, d.Name)
	}
	return image, api.Missingf(name, "there is no image %q. The catalog has %s. Use another in its place with --image %s=%s, or name one with: rangectl images tag %s %s",
		name, strings.Join(catalog, ", "), name, catalog[0], catalog[0], name)
}

func checkName(name string) error {
	if !plan.ImageName.Allows(name) {
		return api.Refusef("%q cannot name an image", name)
	}
	return nil
}

// Tag gives an image another name, for one uid.
func (s *Store) Tag(ctx context.Context, cache images.Cache, uid uint32, source, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	image, err := s.find(ctx, cache, uid, source)
	if err != nil {
		return err
	}
	return s.tag(ctx, uid, name, image.Target)
}

func (s *Store) tag(ctx context.Context, uid uint32, name string, target ocispec.Descriptor) error {
	if pin := images.Pin(name); pin != "" && pin != target.Digest {
		return api.Refusef("%s cannot name an image whose digest is %s", name, target.Digest)
	}
	kept := name
	if short := images.ShortName(name); images.Lookup(short) != nil {
		kept = short
	}
	if _, err := s.put(ctx, ctrimages.Image{Name: storedName(uid, kept), Target: target}); err != nil {
		return err
	}
	_, err := s.untag(ctx, uid, slices.DeleteFunc(spellings(name), func(spelling string) bool { return spelling == kept }))
	return err
}

// untag removes those of the names that the uid has, and reports whether it had any.
func (s *Store) untag(ctx context.Context, uid uint32, names []string) (found bool, _ error) {
	for _, name := range names {
		if err := s.Client.ImageService().Delete(ctx, storedName(uid, name)); err == nil {
			found = true
		} else if !errdefs.IsNotFound(err) {
			return found, err
		}
	}
	return found, nil
}

func (s *Store) put(ctx context.Context, image ctrimages.Image) (ctrimages.Image, error) {
	stored, err := s.Client.ImageService().Create(ctx, image)
	if errdefs.IsAlreadyExists(err) {
		return s.Client.ImageService().Update(ctx, image)
	}
	return stored, err
}

// List returns the catalog and the uid's tags, by name. A tag hides the catalog's image of its name.
func (s *Store) List(ctx context.Context, uid uint32) ([]*api.Image, error) {
	records, err := s.Client.ImageService().List(ctx)
	if err != nil {
		return nil, err
	}
	byName := map[string]*api.Image{}
	for _, d := range images.Catalog {
		byName[d.Name] = &api.Image{Name: d.Name, Catalog: true}
	}
	for _, record := range records {
		name, own := ownName(uid, record.Name)
		if !own && (name != record.Name || !byName[name].GetCatalog()) {
			continue
		}
		if !own && byName[name].GetDigest() != "" {
			continue
		}
		byName[name] = &api.Image{Name: name, Digest: record.Target.Digest.String(), Catalog: !own}
		if p, err := s.partsOf(ctx, record); err == nil {
			byName[name].Size, byName[name].Disk = p.size(), p.isDisk()
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *api.Image) int { return strings.Compare(a.GetName(), b.GetName()) }), nil
}
