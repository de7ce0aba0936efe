import type { VNode } from "preact";
import { setFilter } from "../route";
import { byName } from "../text";

/** Column has the text or the rank that its rows sort by. */
export interface Column<Row> {
  title: string;
  key: (row: Row) => string | number;
}

function compare(a: string | number, b: string | number): number {
  return typeof a === "number" && typeof b === "number" ? a - b : byName(String(a), String(b));
}

/** sortBy gives the rows in the order that the URL asks for, ties by the first column, and the head that changes it. */
export function sortBy<Row>(rows: Row[], columns: Column<Row>[], query: URLSearchParams, usual: string): [Row[], VNode] {
  const asked = query.get("sort") || usual;
  const direction = asked.startsWith("-") ? -1 : 1;
  const chosen = columns.find(({ title }) => title === asked.replace(/^-/, ""));
  const keyed = rows.map((row) => ({ row, key: chosen?.key(row) ?? 0, tie: columns[0]?.key(row) ?? 0 }));
  keyed.sort((a, b) => direction * compare(a.key, b.key) || compare(a.tie, b.tie));
  const head = (
    <thead>
      <tr>
        {columns.map((column) => (
          <th
            key={column.title}
            class={column === columns[0] ? "widest" : undefined}
            aria-sort={column === chosen ? (direction > 0 ? "ascending" : "descending") : undefined}
          >
            <button
              type="button"
              class="sorter"
              onClick={() => setFilter("sort", column.title === asked ? `-${asked}` : column.title)}
            >
              {column.title}
            </button>
          </th>
        ))}
      </tr>
    </thead>
  );
  return [keyed.map(({ row }) => row), head];
}
