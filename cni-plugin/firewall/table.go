// Package firewall owns the nftables rules that hold a range in: those in its
// namespace, and those on the machine's side of the built-in uplink. Rules are
// built as data, so no text of a user's is ever parsed as one.
package firewall

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// table gathers one table, which is loaded all at once or not at all.
type table struct {
	conn *nftables.Conn
	*nftables.Table
}

func open(name string, options ...nftables.ConnOption) (*table, error) {
	conn, err := nftables.New(append(options, nftables.WithSockOptions(func(c *netlink.Conn) error {
		// A transaction is one message, and the kernel answers each of its rules before any answer is read.
		return cmp.Or(c.SetWriteBuffer(256<<20), c.SetReadBuffer(256<<20))
	}))...)
	return &table{conn, &nftables.Table{Name: name, Family: nftables.TableFamilyIPv4}}, err
}

func create(name string) (*table, error) {
	t, err := open(name)
	if err == nil {
		t.conn.CreateTable(t.Table)
	}
	return t, err
}

func (t *table) commit() error {
	if err := t.conn.Flush(); err != nil {
		return fmt.Errorf("change the nftables table %s: %w", t.Name, err)
	}
	return nil
}

// Remove deletes a table, if there is one.
func Remove(name string) error {
	t, err := open(name)
	if err != nil {
		return err
	}
	t.conn.DelTable(t.conn.AddTable(t.Table))
	return t.commit()
}

// Check fails if a table is missing.
func Check(name string) error {
	t, err := open(name)
	if err == nil {
		_, err = t.conn.ListTableOfFamily(name, t.Family)
	}
	if err != nil {
		return fmt.Errorf("find the nftables table %s: %w", name, err)
	}
	return nil
}

type match = []expr.Any

// chain adds one rule to itself, made of matches and then an action.
type chain func(parts ...match)

func (t *table) add(c *nftables.Chain) chain {
	c.Table = t.Table
	t.conn.AddChain(c)
	return func(parts ...match) {
		t.conn.AddRule(&nftables.Rule{Table: t.Table, Chain: c, Exprs: slices.Concat(parts...)})
	}
}

func (t *table) plain(name string) chain { return t.add(&nftables.Chain{Name: name}) }

func (t *table) filter(name string, hook *nftables.ChainHook, policy nftables.ChainPolicy) chain {
	return t.add(&nftables.Chain{Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: nftables.ChainPriorityFilter, Policy: &policy})
}

func (t *table) sourceNAT() chain {
	return t.add(&nftables.Chain{Name: "postrouting", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource})
}

var (
	accept     = match{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop       = match{&expr.Verdict{Kind: expr.VerdictDrop}}
	masquerade = match{&expr.Masq{}}

	established = state(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED)
	invalid     = state(expr.CtStateBitINVALID)
)

// renumber moves a flow's source into a prefix, keeping its host bits, and its port unless another flow has that.
func renumber(p netip.Prefix) match {
	first := p.Masked().Addr().AsSlice()
	last := binary.BigEndian.AppendUint32(nil, binary.BigEndian.Uint32(first)|math.MaxUint32>>p.Bits())
	return match{
		&expr.Immediate{Register: 1, Data: first}, &expr.Immediate{Register: 2, Data: last},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: 1, RegAddrMax: 2, Prefix: true},
	}
}

func goTo(name string) match { return match{&expr.Verdict{Kind: expr.VerdictGoto, Chain: name}} }

func equals(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

func masked(mask []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: mask, Xor: make([]byte, 4)}
}

func state(bits uint32) match {
	return match{
		&expr.Ct{Register: 1, Key: expr.CtKeySTATE}, masked(binary.NativeEndian.AppendUint32(nil, bits)),
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: make([]byte, 4)},
	}
}

// A name is compared for the length given, so one with no final zero is a prefix.
func device(key expr.MetaKey, name string) match {
	return match{&expr.Meta{Key: key, Register: 1}, equals([]byte(name))}
}

func entering(name string) match { return device(expr.MetaKeyIIFNAME, name+"\x00") }
func leaving(name string) match  { return device(expr.MetaKeyOIFNAME, name+"\x00") }

// The places of the addresses in an IPv4 header.
const sourceOffset, destinationOffset = 12, 16

func load(offset uint32) expr.Any {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4}
}

func address(offset uint32, p netip.Prefix) match {
	if p.Bits() == 0 {
		return nil
	}
	return match{load(offset), masked(net.CIDRMask(p.Bits(), 32)), equals(p.Masked().Addr().AsSlice())}
}

func from(p netip.Prefix) match { return address(sourceOffset, p) }
func to(p netip.Prefix) match   { return address(destinationOffset, p) }

func only(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, 32) }

func service(protocol string, first, last uint16) match {
	if protocol == "" {
		return nil
	}
	number := map[string]byte{"tcp": unix.IPPROTO_TCP, "udp": unix.IPPROTO_UDP, "icmp": unix.IPPROTO_ICMP}[protocol]
	m := match{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{number})}
	if number == unix.IPPROTO_ICMP {
		return m
	}
	return append(m, &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: binary.BigEndian.AppendUint16(nil, first), ToData: binary.BigEndian.AppendUint16(nil, last)})
}
