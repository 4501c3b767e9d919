// Package capture owns the copying of a segment's frames into a pcap.
package capture

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"ranges/cni-plugin/config"
)

// maxFrame is the largest that readers of a pcap take. Frames between guests are not yet cut to the MTU.
const maxFrame = 256 << 10

// Tap sees every frame that crosses one bridge.
type Tap struct {
	socket  *os.File
	snaplen int
}

// Open starts capturing a bridge of the calling thread's namespace.
func Open(bridge string, s config.Selection) (*Tap, error) {
	device, err := net.InterfaceByName(bridge)
	if err != nil {
		return nil, err
	}
	// With no protocol it receives nothing until it is bound, by when the filter is on.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("capture %s: %w", bridge, err)
	}
	t := &Tap{socket: os.NewFile(uintptr(fd), bridge), snaplen: min(cmp.Or(max(s.Snaplen, 0), maxFrame), maxFrame)}
	if len(s.Filter) > 0 {
		program := make([]unix.SockFilter, len(s.Filter))
		for i, step := range s.Filter {
			program[i] = unix.SockFilter{Code: uint16(step[0]), Jt: uint8(step[1]), Jf: uint8(step[2]), K: step[3]}
		}
		err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(min(len(program), math.MaxUint16)), Filter: &program[0]})
	}
	if err = cmp.Or(err,
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TIMESTAMP, 1),
		// A bridge shows the frames that it forwards only while it is promiscuous.
		unix.SetsockoptPacketMreq(fd, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &unix.PacketMreq{Ifindex: int32(device.Index), Type: unix.PACKET_MR_PROMISC}),
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: unix.ETH_P_ALL << 8, Ifindex: device.Index}),
	); err != nil {
		return nil, errors.Join(fmt.Errorf("capture %s: %w", bridge, err), t.socket.Close())
	}
	return t, nil
}

// Copy writes a pcap, in whole records, until the next would pass the limit.
// It calls missed whenever frames were lost because the writer fell behind.
func (t *Tap) Copy(w io.Writer, limit int64, missed func(frames uint32)) error {
	defer t.socket.Close()
	raw, err := t.socket.SyscallConn()
	if err != nil {
		return err
	}
	const magic, version, ethernet, recordHeader = 0xa1b2c3d4, 2 | 4<<16, 1, 16
	batch, _ := binary.Append(nil, binary.LittleEndian, [6]uint32{magic, version, 0, 0, uint32(t.snaplen), ethernet})
	frame, control := make([]byte, t.snaplen), make([]byte, unix.CmsgSpace(16))
	full := false
	flush := func(fd int) bool {
		if len(batch) > 0 {
			_, err = w.Write(batch)
			limit, batch = limit-int64(len(batch)), batch[:0]
		}
		if stats, _ := unix.GetsockoptTpacketStats(fd, unix.SOL_PACKET, unix.PACKET_STATISTICS); stats != nil && stats.Drops > 0 {
			missed(stats.Drops)
		}
		return err != nil || full
	}
	waitErr := raw.Read(func(fd uintptr) bool {
		for len(batch) < 64<<10 || !flush(int(fd)) {
			length, _, _, _, recvErr := unix.Recvmsg(int(fd), frame, control, unix.MSG_TRUNC)
			kept := min(length, len(frame))
			if full = recvErr == nil && int64(len(batch)+recordHeader+kept) > limit; recvErr != nil || full {
				return flush(int(fd))
			}
			at := control[unix.CmsgLen(0):] // a struct timeval
			header := [4]uint32{binary.NativeEndian.Uint32(at), binary.NativeEndian.Uint32(at[8:]), uint32(kept), uint32(length)}
			batch, _ = binary.Append(batch, binary.LittleEndian, header)
			batch = append(batch, frame[:kept]...)
		}
		return true
	})
	return cmp.Or(err, waitErr)
}
