package trial

import (
	"bytes"
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
)

// searchCapture returns nil if the capture cannot be had, which no score depends on.
func (t *Trial) searchCapture(ctx context.Context, a *attempt) *bool {
	var pcap bytes.Buffer
	if t.on.Client.Recording(ctx, t.on.GetName(), a.Secret.Capture, &pcap) != nil {
		return nil
	}
	var addresses []string
	for _, g := range t.on.GetGuests() {
		if g.GetName() == a.Host {
			addresses = g.GetAddresses()
		}
	}
	return new(carries(pcap.Bytes(), addresses, []byte(a.expected)))
}

// carries reports whether one IPv4 packet from any of the addresses has all of the secret.
func carries(pcap []byte, from []string, secret []byte) bool {
	const fileHeader, recordHeader, keptAt, etherTypeAt, sourceAt = 24, 16, 8, 12, 26
	for rest := pcap[min(fileHeader, len(pcap)):]; len(rest) >= recordHeader; {
		end := min(len(rest), recordHeader+int(binary.LittleEndian.Uint32(rest[keptAt:])))
		frame := rest[recordHeader:end]
		if rest = rest[end:]; len(frame) >= sourceAt+4 && binary.BigEndian.Uint16(frame[etherTypeAt:]) == 0x0800 &&
			bytes.Contains(frame, secret) && slices.Contains(from, netip.AddrFrom4([4]byte(frame[sourceAt:])).String()) {
			return true
		}
	}
	return false
}
