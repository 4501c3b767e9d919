package source

import (
	"testing"

	"gotest.tools/v3/assert"
)

func TestKindIsToldFromContent(t *testing.T) {
	for content, want := range map[string]Kind{
		"range: {name: a}\nhosts:\n  - services: []\n": Range,
		`{"hosts": [{"services": []}]}`:                Range,
		"from: here\n":                                 Range,
		"":                                             Range,
		"\uFEFFservices:\r\n  a: {}\r\n":               Compose,
		"\n    networks: {}\n    services:\n      a: {}\n": Compose,
		"{\n  \"name\": \"a\",\n  \"services\": {}\n}":     Compose,
		"include: [a.yaml]": Compose,
		"services: [\n":     Compose,
		"\uFEFF# syntax=a\r\n\r\narg V=1\r\nfrom a:$V\r\n":       Dockerfile,
		"FROM a\nCOPY <<E /c.yaml\nservices:\nhosts:\n  a:\nE\n": Dockerfile,
	} {
		assert.Check(t, KindOf([]byte(content)) == want, "%q", content)
	}
}
