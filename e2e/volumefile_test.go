package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/mockclient"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

const (
	volumeCases = "../nomad/volumespec/testdata/"
	capability  = `capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}
`
	plainVolume = `type = "csi"
id = "db"
name = "db"
plugin_id = "san"
external_id = "disk-7"
` + capability
)

// storedVolume is all that Nomad stores for a volume, secrets included, less what differs each time.
func (c *lab) storedVolume(id string) mockclient.Fields {
	reply, err := mockclient.Dial(cluster.RPCAddress(0)).Call("CSIVolume.Get", mockclient.Fields{"ID": id, "Namespace": "default"})
	c.NoError(err)
	volume := reply.At("Volume")
	c.NotEmpty(volume)
	for _, field := range []string{"CreateIndex", "ModifyIndex", "CreateTime", "ModifyTime"} {
		delete(volume, field)
	}
	return volume
}

func TestValidFilesAreStoredAlike(t *testing.T) {
	scenario(t, oneWorker, func(c *lab) {
		c.RunPlugin(survivor)
		c.NoError(c.Storage.Create("disk-7"))
		storedBy := func(program, verb, path string) mockclient.Fields {
			c.succeeds(c.Run(cluster.Command{Argv: []string{program, "volume", verb, path}}))
			defer func() { c.NoError(c.API.CSIVolumes().Deregister("db", false, nil)) }()
			return c.storedVolume("db")
		}
		for _, name := range []string{"clean.hcl", "clean.json", "literal-values.hcl", "unknown-key.hcl", "everything.hcl", "everything.json"} {
			for _, verb := range []string{"register", "create"} {
				c.Equal(storedBy(cluster.Nomad, verb, volumeCases+name), storedBy(cluster.Product, verb, volumeCases+name), "%s %s", verb, name)
				c.NoError(c.Storage.Delete("db"))
			}
		}
		clean := storedBy(cluster.Nomad, "register", volumeCases+"clean.hcl")
		for _, name := range []string{"bom.hcl", "utf16.hcl", "no-break-space.hcl", "upper-case-modes.hcl", "old-syntax.hcl"} {
			c.fails(c.Stock("volume", "register", volumeCases+name))
			c.Equal(clean, storedBy(cluster.Product, "register", volumeCases+name), name)
		}
		fromStdin := func(program string) cluster.Result {
			defer func() { c.NoError(c.API.CSIVolumes().Deregister("db", false, nil)) }()
			return c.Run(cluster.Command{Argv: []string{program, "volume", "register", "-namespace", "default", "-"}, Stdin: plainVolume})
		}
		c.Equal(fromStdin(cluster.Nomad), fromStdin(cluster.Product))

		host := c.WriteFile("host.hcl", "type = \"host\"\nname = \"scratch\"\nanything = 1\n")
		c.Equal(c.Stock("volume", "register", host), c.Ours("volume", "register", host))
	})
}

func TestRegistrationExplainsItself(t *testing.T) {
	scenario(t, oneWorker, func(c *lab) {
		file := func(text string) string { return c.WriteFile("volume.hcl", text) }
		c.Submit(jobs.Plugin{Name: "mock", ID: "mock", Type: jobs.Monolith, Command: cluster.BinDir + "/mock-driver", Args: []string{"-attach-limit=0"}})
		c.Submit(jobs.Plugin{Name: "later", ID: "later", Type: jobs.Controller, Only: "no-such-node"})
		c.RunPlugin(survivor)
		c.NoError(c.Storage.Create("disk-7"))

		c.fails(c.Ours("volume", "validate", file(strings.Replace(plainVolume, `"san"`, `"sna"`, 1)+`namespace = "defaults"`)),
			`volume.hcl:4: error: there is no plugin "sna"`, `one of "san"`, `volume.hcl:10: error: namespace "defaults"`)
		c.fails(c.Ours("volume", "create", file(strings.Replace(plainVolume, `"san"`, `"later"`, 1))), "still starting")
		c.fails(c.Ours("volume", "create", "-namespace", "nowhere", file(plainVolume)), `namespace "nowhere"`)
		c.False(c.Storage.Exists("db"))
		missing := c.Ours("volume", "register", file(strings.Replace(plainVolume, "disk-7", "disk-8", 1)))
		c.fails(missing, "The storage has no such disk")
		c.NotContains(missing.Stderr, "rpc error:")

		both := volumeCases + "two-attachment-modes.hcl"
		c.fails(c.Ours("volume", "register", both), "two attachment modes", "-attachment-mode=file-system")
		c.succeeds(c.Ours("volume", "register", "-attachment-mode", "file-system", both))
		c.Len(c.registration("db").RequestedCapabilities, 1)

		secret := fmt.Sprintf("secrets { password = %q }\nmount_options { mount_flags = [%q] }\n", plantedSecret, plantedSecret)
		c.succeeds(c.Ours("volume", "register", file(plainVolume+secret)))
		c.succeeds(c.Ours("volume", "validate", file(plainVolume+`parameters { tier = "hot" }`)),
			`erases the stored secrets "password"`, "erases stored mount flags", "changes its parameters")
		c.succeeds(c.Ours("volume", "validate", file(strings.Replace(plainVolume, `id = "db"`, `id = "twin"`, 1))), `volume "db" in namespace "default" is the same disk`)

		c.Inject(storage.Validate, storage.Fault{Delay: 8 * time.Second, Times: 1})
		controller := c.AwaitAlloc("san-controller", "running").ID
		slow := c.Ours("volume", "register", file(plainVolume))
		c.succeeds(slow, "erases the stored secrets", "Still waiting", "HTTPS_PROXY", `on node "worker-1"`, controller)
		c.succeeds(c.shell(slow.Stderr[strings.LastIndex(slow.Stderr, "nomad-csi alloc logs"):]))

		c.AwaitPlugin("mock", 1, 1)
		mock := strings.NewReplacer(`"san"`, `"mock"`, `"db"`, `"mocked"`, "disk-7", "1").Replace(plainVolume)
		c.succeeds(c.Ours("volume", "register", file(mock)))
		c.Equal("1", c.registration("mocked").ExternalID)
		made := file(strings.NewReplacer("mocked", "made", `external_id = "1"`, "").Replace(mock))
		c.succeeds(c.Ours("volume", "create", made), "Created external volume")
		context := c.registration("made").Context
		c.NotEmpty(context)
		c.succeeds(c.Ours("volume", "create", made))
		c.Equal(context, c.registration("made").Context)

		madeText := strings.NewReplacer("mocked", "made", `external_id = "1"`, "").Replace(mock)
		again := madeText + fmt.Sprintf("external_id = %q\n", c.registration("made").ExternalID)
		c.succeeds(c.Ours("volume", "register", file(again)))
		c.Equal(context, c.registration("made").Context)
		for verb, text := range map[string]string{"create": madeText, "register": again} {
			c.succeeds(c.Ours("volume", verb, file(text+fmt.Sprintf("context { edit = %q }", verb))))
			context["edit"] = verb
			c.Equal(context, c.registration("made").Context)
		}
		c.succeeds(c.Ours("volume", "register", file(plainVolume+"context {\na = \"1\"\nb = \"2\"\n}")))
		c.succeeds(c.Ours("volume", "register", file(plainVolume+`context { a = "3" }`)))
		c.Equal(map[string]string{"a": "3"}, c.registration("db").Context, "no plugin gave this volume a context")

		copied := file(strings.Replace(madeText, `id = "made"`, `id = "copy"`, 1))
		c.fails(c.Ours("volume", "create", copied), `volume "made" in namespace "default" has this name too`)
		c.Nil(c.registration("copy"))
		c.succeeds(c.Stock("volume", "create", copied))
		shared := c.finding(api.KindSharedDisk)
		c.Contains(shared.What, "default/copy")
		c.succeeds(c.shell(shared.Command))
		c.NotContains(kinds(c.doctor()), api.KindSharedDisk)
		twin := file(strings.Replace(plainVolume, `id = "db"`, `id = "twin"`, 1))
		c.fails(c.Ours("volume", "register", twin), "is the same disk", "Add -yes")
		c.succeeds(c.Ours("volume", "register", "-yes", twin))
	})
}
