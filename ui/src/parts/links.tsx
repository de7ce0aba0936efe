import type { VNode } from "preact";
import { href, nomadPage } from "../route";
import { qualified, shortID } from "../text";

export function VolumeLink({ namespace, id }: { namespace: string; id: string }): VNode {
  return <a href={href("volume", { namespace, id })}>{qualified(namespace, id)}</a>;
}

export function NodeLink({ id, name }: { id: string; name?: string }): VNode {
  return <a href={href("node", { id })}>{name || shortID(id)}</a>;
}

export function NomadLink({ to, children }: { to: string; children: string }): VNode {
  return (
    <a href={to} title="Opens in Nomad's UI">
      {children}
      <span aria-hidden="true"> ↗</span>
    </a>
  );
}

export function JobLink({ namespace, id }: { namespace: string; id: string }): VNode {
  return <NomadLink to={nomadPage.job(namespace, id)}>{id}</NomadLink>;
}
