package relay

import (
	"fmt"
	"net"
	"os"

	"github.com/vishvananda/netlink"
)

// AllUsersVariable set to "1" lets every user of the host connect to a forwarded port.
const AllUsersVariable = "RANGECTL_FORWARD_ALL_USERS"

// authorizePeer returns an error unless the other end of a loopback connection belongs to this process's user or root.
func authorizePeer(conn net.Conn) error {
	if os.Getenv(AllUsersVariable) == "1" {
		return nil
	}
	peer, err := netlink.SocketGet(conn.RemoteAddr(), conn.LocalAddr())
	if err != nil {
		return fmt.Errorf("identify the user of %s: %w", conn.RemoteAddr(), err)
	}
	// The kernel may report uid 0 for a socket that has been closed, or fall back to a listener on the same port.
	if peer.INode == 0 || int(peer.ID.DestinationPort) != conn.LocalAddr().(*net.TCPAddr).Port {
		return fmt.Errorf("%s was closed before its user could be identified", conn.RemoteAddr())
	}
	if peer.UID != 0 && int(peer.UID) != os.Geteuid() {
		return fmt.Errorf("refused a connection from uid %d; set %s=1 to admit all users", peer.UID, AllUsersVariable)
	}
	return nil
}
