package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

func TestPageFollowsAFailover(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		const hostile = `<img src=x onerror="alert(1)">&?#`
		c.start(strictDB)
		c.Register(cluster.Volume{ID: hostile, Disk: "other"})
		watcher := c.Watch("")
		c.browse(func(b browser) {
			b.sees("All is well", "1 volume not protected", "Writing", "Watcher acting", "Controller of san", "★ Leader")
			b.looks("overview")
			b.choose("History")
			b.sees("Nothing is on record")

			b.choose("Volumes")
			b.sees("2 of 2 volumes")
			b.looks("volumes")
			b.write("<IMG")
			b.sees("1 of 2 volumes")
			b.do(chromedp.Reload())
			b.sees("1 of 2 volumes")
			b.choose(hostile)
			b.sees("Volume "+hostile, "Nothing holds this volume")
			c.Zero(evaluate[int](b, "document.images.length"))

			b.choose("Cluster")
			b.sees("No guard", "No fence")
			b.looks("cluster")
			b.choose(victim)
			b.sees("Power cut", "Would wait for a person", "Run the guard")
			b.looks("node")
			b.choose("Take out of service…")
			b.sees("answers, so its machine is on")
			b.dismiss()

			b.choose("Overview")
			c.PowerOff(victim)
			b.sees("Not writing: 1 of 1 job", "Its volume is locked by unreachable "+victim, "Stuck now")
			c.NotContains(b.text(), "All is well")
			b.looks("fault")
			b.choose("Volumes")
			b.choose("db")
			b.sees("Held", "Attached to "+cluster.Host(victim), "Waiting")
			b.looks("volume")
			b.choose("Detach…")
			b.sees("stays:")
			b.dismiss()
			b.choose("Force…")
			b.sees("This would go", "nomad-csi volume detach -force -namespace default db")
			b.write("worker-\r")
			b.looks("force")
			c.Empty(c.Calls(storage.Detach, "db"), "half a name is no word")
			// The release goes on without the page.
			c.Inject(storage.Detach, storage.Fault{Delay: 3 * time.Second})
			b.write("2\r")
			b.sees("Working")
			time.Sleep(time.Second)
			b.do(chromedp.Reload())
			c.AwaitWriter("db", survivor)

			b.choose("History")
			b.sees("Failover of "+victim, "Writing again after", "An operator forced the release")
			b.looks("history")
			watcher.Kill()
			b.sees("has lost the watcher")
			b.looks("lost")
			c.Watch("")
			b.sees("Watcher acting")
			c.KillServer(0)
			b.sees("Watcher stale")
			b.choose("Overview")
			b.sees("It is not known whether every job writes")
		})
	})
}

func TestPageActsWithTheVisitorsToken(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	scenario(t, cluster.Options{Workers: 2, ACLs: true}, func(c *lab) {
		c.abandon("old")
		c.start(db)
		reader := c.Token("reader", `namespace "default" { policy = "read" }`+"\n"+`node { policy = "read" }`)
		url, received := inbox()
		c.Watch(fmt.Sprintf("notify \"ops\" { url = %q }\nplugin \"*\" { release_after = \"5m\" }", url))
		c.browse(func(b browser) {
			b.sees("Your token may not see this")
			b.looks("denied")
			b.choose("Give a token")
			b.write(reader[:30] + "\r")
			b.sees("Nomad does not take that token")
			b.write(reader[30:])
			b.looks("token")
			b.write("\r")
			b.sees("All is well")
			b.choose("Token")
			b.sees("In use: reader")
			b.choose("Pause…")
			b.sees("Permission denied")
			b.dismiss()

			c.killVictim("db")
			c.Await("a message", func() bool { return len(received()) > 0 })
			b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(received()[0].URL))
			b.sees("Failover of "+victim, "Ongoing, for")
			b.choose("Volumes")
			b.choose("db")
			b.Await("a countdown", func() bool {
				return evaluate[bool](b, `/\d s left/.test(document.querySelector("[role=timer]")?.innerText)`)
			})
			b.choose("Force…")
			b.sees("Permission denied")
			b.dismiss()
			c.Equal(1, c.Claims("db"))

			b.choose("Token")
			b.write(c.ManagementToken() + "\r")
			b.sees("Volume db")
			for _, step := range [][2]string{{"Pause…", "Watcher paused"}, {"Resume…", "Watcher acting"}} {
				b.choose(step[0])
				b.choose("Go ahead")
				b.dismiss()
				b.sees(step[1])
			}
			b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(watcherURL+"/csi/#/node?id="+victim))
			b.choose("Take out of service…")
			b.sees("This would go")
			b.write(victim + "\r")
			b.sees("is out of service", "Done")
			b.dismiss()
			c.AwaitWriter("db", survivor)
			b.choose("Undo out of service…")
			b.choose("Go ahead")
			b.sees("is back in service")
			b.dismiss()
			b.sees(`An operator with token "Bootstrap Token" said that the machine is off`)

			b.choose("Plugins")
			b.sees("The job nfs was purged")
			b.looks("plugins")
			b.choose("Remove…")
			b.choose("Go ahead")
			b.sees("is removed")
			asked := evaluate[[]string](b, `performance.getEntries().map(e => e.name).filter(name => name.includes("://"))`)
			for _, url := range asked {
				c.True(strings.HasPrefix(url, watcherURL+"/"), url)
				c.NotRegexp(reader+"|"+c.ManagementToken(), url)
			}
		})
	})
}
