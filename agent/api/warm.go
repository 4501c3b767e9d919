package api

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// Warm has protobuf work out how each message is encoded, which it otherwise leaves
// until first use. Done before a template is saved, that is spared every clone.
func Warm() {
	protoregistry.GlobalTypes.RangeMessages(func(kind protoreflect.MessageType) bool {
		// The messages that describe other messages are many, and never sent.
		if !strings.HasSuffix(kind.Descriptor().ParentFile().Path(), "/descriptor.proto") {
			_ = proto.Unmarshal(nil, kind.New().Interface())
		}
		return true
	})
}
