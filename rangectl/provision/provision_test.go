package provision

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"gotest.tools/v3/assert"

	"ranges/rangectl/plan"
)

func load(t *testing.T, step plan.Recipe, files map[string]string) (digest string, _ error) {
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, "recipes/web", name)
		assert.NilError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)))
	}
	step.Name = "web"
	p := &plan.Plan{Guests: []plan.Guest{{Name: "host", Recipes: []plan.Recipe{step}}}}
	_, err := Load(p, dir)
	return p.Guests[0].Content, err
}

func TestFaultyRecipesAreNamed(t *testing.T) {
	const sound = "entrypoint: run\nversion: 2\ninputs: {port: {default: 80}}\n"
	for message, c := range map[string]struct {
		definition, script string
		step               plan.Recipe
	}{
		"Windows line endings":         {sound, "#!/bin/sh\r\ntrue\r\n", plan.Recipe{}},
		`the version "3"`:              {sound, "", plan.Recipe{Version: "3"}},
		"it has no input prot; it has": {sound, "", plan.Recipe{Vars: map[string]string{"prot": "1"}}},
		"the build's own":              {"entrypoint: run", "", plan.Recipe{Vars: map[string]string{"IR_EXEC": "x"}}},
		"its input key has no default": {"entrypoint: run\ninputs: {key: {description: Needed.}}", "", plan.Recipe{}},
		`the mode "offline"`:           {sound + "mode: offline", "", plan.Recipe{}},
		"that is a file in its folder": {"entrypoint: ../run", "", plan.Recipe{}},
		"which is not its folder's":    {sound + "name: other", "", plan.Recipe{}},
		"absent: no such file":         {"entrypoint: absent", "", plan.Recipe{}},
		"recipes/web/recipe.yaml: ":    {"[", "", plan.Recipe{}},
	} {
		_, err := load(t, c.step, map[string]string{"recipe.yaml": c.definition, "run": c.script})
		assert.ErrorContains(t, err, message)
	}
	_, err := load(t, plan.Recipe{}, nil)
	assert.ErrorContains(t, err, "guest host: recipe web: there is no folder")
}

func TestContentFollowsFilesAndVarsButNotPlace(t *testing.T) {
	digest := func(vars map[string]string, name, content string) string {
		sum, err := load(t, plan.Recipe{Vars: vars}, map[string]string{"recipe.yaml": "entrypoint: run", "run": "true", name: content})
		assert.NilError(t, err)
		return sum
	}
	usual := digest(nil, "run", "true")
	assert.Equal(t, digest(nil, "__pycache__/left.pyc", "x"), usual)
	assert.Assert(t, digest(nil, "deep/er/file", "a") != digest(nil, "deep/er/file", "b"))
	assert.Assert(t, digest(map[string]string{"a": "b"}, "run", "true") != usual)
}
