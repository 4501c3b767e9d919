package images

import (
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
)

// ShortName is the shortest of the names that Docker takes for the same image:
// nginx for docker.io/library/nginx:latest. What is no OCI reference is only itself.
func ShortName(name string) string {
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return name
	}
	return strings.TrimSuffix(reference.FamiliarString(ref), ":latest")
}

// Spellings returns the names that mean the same image, beginning with this one.
func Spellings(name string) []string {
	all := []string{name}
	ref, err := reference.ParseDockerRef(name)
	if err != nil {
		return all
	}
	suffix, familiar := strings.TrimPrefix(ref.String(), ref.Name()), reference.FamiliarName(ref)
	repositories := []string{familiar, ref.Name()}
	if domain := reference.Domain(ref); familiar != ref.Name() {
		repositories = append(repositories, domain+"/"+familiar, reference.Path(ref))
	}
	for _, repository := range repositories {
		for _, spelling := range []string{repository + strings.TrimSuffix(suffix, ":latest"), repository + suffix} {
			if !slices.Contains(all, spelling) {
				all = append(all, spelling)
			}
		}
	}
	return all
}

// Pin returns the digest that a name ends in, if it has one.
func Pin(name string) digest.Digest {
	if _, pin, ok := strings.Cut(name, "@"); ok && digest.Digest(pin).Validate() == nil {
		return digest.Digest(pin)
	}
	return ""
}
