package cli

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	agent "ranges/agent/api"
	"ranges/rangectl/api"
	"ranges/rangectl/client"
	"ranges/rangectl/relay"
)

func logsCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logs NAME GUEST", Short: "Print a guest's console", Args: arguments(2, 2),
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			console, err := client.Call(ctx, c, api.EngineClient.Console, &agent.Target{Range: args[0], Guest: args[1]})
			if err != nil {
				return err
			}
			_, err = fmt.Print(agent.Printable(string(console.GetText())))
			return err
		}),
	}
}

func forwardCommand() *cobra.Command {
	return &cobra.Command{
		Use: "port-forward NAME GUEST LOCAL:PORT", Short: "Forward a local TCP port to a guest", Args: arguments(3, 3),
		Long: "Listen on 127.0.0.1:LOCAL, print that address, and pass each connection to PORT of the guest until interrupted.\n" +
			"With a LOCAL of 0, a free port is chosen. Only you and root may connect, unless " + relay.AllUsersVariable + "=1.",
		RunE: connected(func(ctx context.Context, c *client.Client, args []string) error {
			localText, portText, _ := strings.Cut(args[2], ":")
			local, localErr := strconv.ParseUint(localText, 10, 16)
			port, err := strconv.ParseUint(portText, 10, 16)
			if localErr != nil || err != nil || port == 0 {
				return fmt.Errorf("%q is not LOCAL:PORT, such as 8080:80", args[2])
			}
			s, err := c.Session(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			defer s.Flush()
			l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(local)})
			if err != nil {
				return err
			}
			fmt.Println(l.Addr())
			return relay.Serve(ctx, l, s, uint32(port), retry, func(failure string) { progress("rangectl: " + failure) })
		}),
	}
}
