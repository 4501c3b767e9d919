package network

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"ranges/agent/api"
)

// LoadRules replaces a router's table, in one transaction. "nft list ruleset" shows it.
func LoadRules(router *api.Router) error {
	// The kernel answers every rule of a transaction before any answer is read.
	conn, err := nftables.New(nftables.WithSockOptions(func(c *netlink.Conn) error {
		return cmp.Or(c.SetWriteBuffer(256<<20), c.SetReadBuffer(256<<20))
	}))
	if err != nil {
		return err
	}
	table := &nftables.Table{Name: "range", Family: nftables.TableFamilyIPv4}
	conn.DelTable(conn.AddTable(table))
	chain := &nftables.Chain{
		Table: conn.AddTable(table), Name: "forward", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter, Policy: new(nftables.ChainPolicyAccept),
	}
	if router.GetFilter() {
		chain.Policy = new(nftables.ChainPolicyDrop)
	}
	conn.AddChain(chain)
	if router.GetFilter() {
		replies := binary.NativeEndian.AppendUint32(nil, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Ct{Register: 1, Key: expr.CtKeySTATE}, mask(replies), compare(expr.CmpOpNeq, make([]byte, 4)), &expr.Verdict{Kind: expr.VerdictAccept},
		}})
	}
	for _, rule := range router.GetRules() {
		conn.AddRule(&nftables.Rule{
			Table: table, Chain: chain, Exprs: compile(rule), UserData: userdata.AppendString(nil, userdata.TypeComment, rule.GetComment()),
		})
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("load the router's rules: %w", err)
	}
	return nil
}

func compile(rule *api.Rule) []expr.Any {
	const sourceOffset, destinationOffset, portOffset = 12, 16, 2
	matches := slices.Concat(
		side(expr.MetaKeyIIFNAME, rule.GetFromInterface(), sourceOffset, rule.GetFromPrefix()),
		side(expr.MetaKeyOIFNAME, rule.GetToInterface(), destinationOffset, rule.GetToPrefix()),
		[]expr.Any{&expr.Meta{Register: 1, Key: expr.MetaKeyL4PROTO}, compare(expr.CmpOpEq, []byte{byte(rule.GetProtocol())})},
	)
	if rule.GetProtocol() != unix.IPPROTO_ICMP {
		first, last := binary.BigEndian.AppendUint16(nil, uint16(rule.GetFirstPort())), binary.BigEndian.AppendUint16(nil, uint16(rule.GetLastPort()))
		port := compare(expr.CmpOpEq, first)
		if rule.GetFirstPort() != rule.GetLastPort() {
			port = &expr.Range{Register: 1, Op: expr.CmpOpEq, FromData: first, ToData: last}
		}
		matches = append(matches, &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2}, port)
	}
	verdict := &expr.Verdict{Kind: expr.VerdictDrop}
	if rule.GetAllow() {
		verdict.Kind = expr.VerdictAccept
	}
	return append(matches, verdict)
}

// side matches one end of a flow, by its interface or else by its address.
func side(key expr.MetaKey, name string, offset uint32, prefix string) []expr.Any {
	_, subnet, err := net.ParseCIDR(prefix)
	if err != nil {
		return []expr.Any{&expr.Meta{Register: 1, Key: key}, compare(expr.CmpOpEq, []byte(name+"\x00"))}
	}
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4}, mask(subnet.Mask), compare(expr.CmpOpEq, subnet.IP),
	}
}

func compare(op expr.CmpOp, data []byte) expr.Any { return &expr.Cmp{Register: 1, Op: op, Data: data} }

func mask(bits []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: bits, Xor: make([]byte, 4)}
}
