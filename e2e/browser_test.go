package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// browser is a Chromium inside the sandbox.
type browser struct {
	*lab
	ctx context.Context
}

// browse runs the body with the page open, and then requires that no script failed and nothing broke the page's policy.
func (c *lab) browse(body func(b browser)) {
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]), chromedp.UserDataDir(sandbox.Dir+"/chromium"), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(cluster.Patience))
	ctx, end := chromedp.NewExecAllocator(context.Background(), options...)
	defer end()
	ctx, closeTab := chromedp.NewContext(ctx)
	messages := chromedp.Console(ctx)
	var complaints []string
	var listening sync.WaitGroup
	listening.Go(func() {
		for message, err := range messages {
			if err == nil && !strings.Contains(message.Text, "Failed to load resource") { // which a refusal logs
				complaints = append(complaints, message.Text)
			}
		}
	})
	b := browser{c, ctx}
	b.do(chromedp.EmulateViewport(1200, 800), chromedp.Navigate(watcherURL+"/csi"))
	body(b)
	closeTab()
	listening.Wait()
	c.Empty(complaints)
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	ctx, cancel := context.WithTimeout(b.ctx, cluster.Patience)
	defer cancel()
	b.NoError(chromedp.Do(ctx, steps...))
}

func evaluate[T any](b browser, script string) T {
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script, chromedp.EvalAwaitPromise))
	b.NoError(err)
	return value
}

// front is what a person can use: the dialog if one is open.
const front = `(document.querySelector("dialog[open]") ?? document.body)`

func (b browser) text() string {
	return strings.Join(strings.Fields(evaluate[string](b, front+".innerText")), " ")
}

func (b browser) sees(words ...string) {
	for _, wanted := range words {
		cluster.Within(cluster.Patience, func() bool { return strings.Contains(b.text(), wanted) })
		b.Contains(b.text(), wanted)
	}
}

// choose works a link or a button with the keyboard.
func (b browser) choose(label string) {
	focus := fmt.Sprintf(`{ const it = [...%s.querySelectorAll("a, button:enabled")].find(e => e.innerText.trim() === %q); it?.focus(); it === document.activeElement }`, front, label)
	b.True(cluster.Within(cluster.Patience, func() bool { return evaluate[bool](b, focus) }), "no %q in: %s", label, b.text())
	b.do(chromedp.KeyEvent("\r"))
}

func (b browser) write(text string) {
	focus := `{ const it = ` + front + `.querySelector("input"); it?.focus(); it === document.activeElement }`
	b.Await("a field", func() bool { return evaluate[bool](b, focus) })
	b.do(chromedp.KeyEvent(text))
}

func (b browser) dismiss() {
	b.choose("Close")
	b.Await("the dialog to close", func() bool { return evaluate[bool](b, `!document.querySelector("dialog")`) })
}

// looks checks that the view fits a phone and a desk. With E2E_SHOTS set to a directory, it saves both pictures there.
func (b browser) looks(name string) {
	for _, screen := range []struct {
		width  int64
		scheme string
	}{{375, "dark"}, {1200, "light"}} {
		b.do(chromedp.EmulateViewport(screen.width, 700))
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}}})
		b.NoError(err)
		b.LessOrEqual(evaluate[int64](b, "document.documentElement.scrollWidth"), screen.width, name)
		if dir := os.Getenv("E2E_SHOTS"); dir != "" {
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			b.NoError(err)
			b.NoError(os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, screen.width)), picture, 0o644))
		}
	}
}
