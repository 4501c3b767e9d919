package client

import (
	"context"

	"ranges/rangectl/api"
)

// Fetch is [api.ProberService]. The client stays on the network until it is closed.
func (c *Client) Fetch(ctx context.Context, req *api.FetchRequest) (*api.Fetched, error) {
	conn, err := c.connection(ctx)
	if err != nil {
		return nil, err
	}
	fetched, err := api.NewProberClient(conn.rpc).Fetch(ctx, req)
	return fetched, explain(err)
}
