export function count(n: number, noun: string): string {
  return `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
}

export function sentence(clause: string): string {
  return `${clause.charAt(0).toUpperCase()}${clause.slice(1)}${clause.endsWith(".") ? "" : "."}`;
}

export function duration(seconds: number): string {
  const whole = Math.round(seconds);
  if (whole < 60) return `${Number(seconds.toFixed(1))} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

export function when(time: string | number): string {
  return new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

export function shortID(id: string): string {
  return id.slice(0, 8);
}

export function qualified(namespace: string, id: string): string {
  return namespace === "default" ? id : `${namespace}/${id}`;
}

/** commandLine is safe to paste into a shell, whatever the arguments hold. */
export function commandLine(words: string[], ...args: string[]): string {
  const quote = (word: string) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
  return ["nomad-csi", ...words, ...(args[0]?.startsWith("-") ? ["--"] : []), ...args].map(quote).join(" ");
}

const collator = new Intl.Collator("en", { numeric: true });

/** byName orders as people do: whatever the case, and with pg[2] before pg[10]. */
export function byName(a: string, b: string): number {
  return collator.compare(a, b);
}
