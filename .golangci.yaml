version: "2"
linters:
  enable: [errorlint, gocritic, nilerr, nolintlint, revive, unconvert]
  settings:
    errcheck:
      exclude-functions: [golang.org/x/sys/unix.Close]
    nolintlint:
      require-explanation: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [ranges/]
