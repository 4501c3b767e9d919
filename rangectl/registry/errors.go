package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"

	agent "ranges/agent/api"
)

const maxErrorBodyBytes = 64 << 10

// explain adds the registry's own reason to an error, and what a user can do about it.
func (r *Remote) explain(err error) error {
	response, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	domain := reference.Domain(r.ref)
	reason := formatReason(response.Body)
	switch {
	case response.StatusCode == http.StatusForbidden && reason != "":
		return fmt.Errorf("%s denied access%s\nIf that is for lack of a login, run: docker login %[1]s", domain, reason)
	case errors.Is(err, docker.ErrInvalidAuthorization),
		response.StatusCode == http.StatusUnauthorized,
		response.StatusCode == http.StatusForbidden:
		return fmt.Errorf("%s denied access: the repository does not exist, or needs: docker login %[1]s", domain)
	case errdefs.IsNotFound(err):
		return fmt.Errorf("%s does not have it: %w", domain, err)
	}
	return err
}

// formatReason returns ": " and the messages in the body of an error response, on one line, or nothing if it is empty.
// A body that is not in the distribution specification's format, such as a proxy's page, is quoted as it is.
func formatReason(body []byte) string {
	var document struct {
		Errors []struct{ Code, Message string }
	}
	text := string(body)
	if json.Unmarshal(body, &document) == nil && len(document.Errors) > 0 {
		var messages []string
		for _, item := range document.Errors {
			messages = append(messages, fmt.Sprintf("%s (%s)", item.Message, item.Code))
		}
		text = strings.Join(messages, "; ")
	}
	text = agent.Printable(strings.Join(strings.Fields(text), " "))
	if text == "" {
		return ""
	}
	return fmt.Sprintf(": %.500s", text)
}
