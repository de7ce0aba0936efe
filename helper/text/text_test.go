package text

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var oddNames = []string{"plain", "two words", "it's", `${env["x"]}`, "a\nb", "\x1b[31m'\\", "ü\u202e", "", "*"}

func TestCommandSurvivesAShell(t *testing.T) {
	line := Command(append([]string{"printf", `%s\0`}, oddNames...)...)
	require.Equal(t, line, Printable(line))
	out, err := exec.Command("bash", "-c", "LC_ALL=C.UTF-8\n"+line).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Join(oddNames, "\x00")+"\x00", string(out))
}

func TestPrintable(t *testing.T) {
	require.Equal(t, `ü \x1b[2J\n\u202e`, Printable("ü \x1b[2J\n\u202e"))
}

type endless struct{ served int }

func (e *endless) Read(p []byte) (int, error) { e.served += len(p); return len(p), nil }

func TestReadStopsAtTheLimit(t *testing.T) {
	input := &endless{}
	_, err := Read(input)
	require.ErrorIs(t, err, ErrTooLarge)
	require.Equal(t, MaxSize+1, input.served)
	_, err = Read(strings.NewReader(strings.Repeat("x", MaxSize)))
	require.NoError(t, err)
}

func TestCleanHCLLeavesStringsAndCommentsAlone(t *testing.T) {
	kept := "a = \"“\u00a0'{{{\\\"\" # it’s\n/* ' */ b = <<X\n'\u00a0\nX\n"
	clean, fault := CleanHCL(kept + "c\u00a0= 1")
	require.Nil(t, fault)
	require.Equal(t, kept+"c = 1", clean)

	_, fault = CleanHCL(strings.Repeat("a {\n", MaxDepth))
	require.Nil(t, fault)
	_, fault = CleanHCL(strings.Repeat("a {\n", MaxDepth+1))
	require.Equal(t, MaxDepth+1, fault.Line)
}

func TestNearest(t *testing.T) {
	choices := []string{"id", "name", "external_id"}
	for word, want := range map[string]string{"ExternalID": "external_id", "naem": "name", "owner": ""} {
		require.Equal(t, want, Nearest(word, choices))
	}
}

func TestOtherEncodingsGetAClearError(t *testing.T) {
	for name, raw := range map[string]string{
		"Windows-1252": "caf\xe9", "UTF-16 with no mark": "a\x00b\x00", "UTF-32": "\xff\xfe\x00\x00a\x00\x00\x00", "half a pair": "\xff\xfe\x00\xd8a\x00",
	} {
		_, err := Decode([]byte(raw))
		require.EqualError(t, err, "line 1 is not UTF-8 text: save the file as UTF-8", name)
	}
}

func TestNamesSortAsPeopleExpect(t *testing.T) {
	require.Equal(t, []string{"db", "pg[1]", "pg[2]", "pg[10]", "Zeta"}, slices.SortedFunc(slices.Values([]string{"Zeta", "pg[10]", "pg[2]", "db", "pg[1]"}), Compare))
}

func TestAQuotedNameGetsNoBackslashButForWhatCannotBeShown(t *testing.T) {
	require.Equal(t, `"a"b\c\n" x  `, Sprintf("%q %-3s", "a\"b\\c\n", "x"))
}
