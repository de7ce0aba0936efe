// Command fence_dev is a fence agent, in the ClusterLabs convention, for the dev cluster. It asks
// the cluster's power switch, which really kills the node and its tasks.
package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
)

func main() {
	options := map[string]string{}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		key, value, _ := strings.Cut(input.Text(), "=")
		options[key] = value
	}
	power, err := ask(options["ip"], options["action"], options["plug"])
	if err != nil {
		fmt.Fprintln(os.Stderr, "Failed:", err)
		os.Exit(1)
	}
	fmt.Println("Status:", power)
	if options["action"] == "status" && power == "OFF" {
		os.Exit(2)
	}
}

func ask(address, action, plug string) (string, error) {
	reply, err := http.Post("http://"+address+"/"+url.PathEscape(plug)+"/"+url.PathEscape(action), "", nil)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s", body)
	}
	return string(body), err
}
