// The fields that the page uses of the replies in the Go package api, which documents them.

export type Severity = "critical" | "warning" | "advice";
export type Verdict = "in-use" | "held" | "releasable" | "releasing";
export type Outcome = "moves" | "waits" | "two-writers";
export type JobState = "down" | "unknown" | "moving" | "writing";
export type NodeStatus = "initializing" | "ready" | "disconnected" | "down" | "gone" | "off";
export type Guard = "missing" | "armed" | "unarmed" | "window-too-long";
export type Fence = "none" | "unproven" | "asks" | "powers-off";

export interface Health {
  Version: string;
  Acting: boolean;
  Paused: boolean;
  Stale?: boolean;
  Blind?: boolean;
  LastSync?: string;
}

export interface Caller {
  TokenName: string;
}

export interface JobHealth {
  Namespace: string;
  JobID: string;
  Group: string;
  State: JobState;
  Since?: string;
  Wanted: number;
  Writers?: { NodeID: string; NodeName: string }[];
  Volumes: string[] | null;
  Cause?: string;
  Why?: string;
  Cure?: string;
  Command?: string;
  NodeID?: string;
  SecondsLeft?: number;
}

export interface JobsStatus {
  At: string;
  Jobs: JobHealth[];
  Notes?: string[];
  Blind?: string;
}

export interface NodeSummary {
  ID: string;
  Name: string;
  Status: NodeStatus;
  Guard: Guard;
  Fence: Fence;
  Unanswered?: boolean;
  Ineligible?: boolean;
  Draining?: boolean;
  OutOfService?: boolean;
  Controllers?: string[];
}

export interface VolumeSummary {
  Namespace: string;
  ID: string;
  PluginID: string;
  Verdict?: Verdict;
  Protection?: Outcome;
  Slow?: boolean;
  NodeIDs?: string[];
  JobIDs?: string[];
}

export interface Overview {
  Nodes: NodeSummary[];
  Servers: string[];
  Leader?: string;
  Volumes: VolumeSummary[];
  Blind?: string;
}

export interface Finding {
  Kind: string;
  State?: JobState;
  Severity: Severity;
  Namespace?: string;
  VolumeID?: string;
  JobID?: string;
  PluginID?: string;
  NodeID?: string;
  What: string;
  Why: string;
  Waiting?: string[];
  Cure: string;
  Command?: string;
}

export interface Report {
  Findings: Finding[];
  Fixed?: string[];
  WouldFix?: string[];
  NotFixed?: string[];
  Consent?: string[];
  Fixable?: boolean;
}

export interface Hold {
  Hidden?: boolean;
  Namespace: string;
  VolumeID: string;
  AllocID?: string;
  AllocStatus?: string;
  JobID?: string;
  NodeID: string;
  NodeName: string;
  NodeStatus?: NodeStatus;
  ExternalNodeID?: string;
  Mode?: "read" | "write";
  Verdict: Verdict;
  Why: string;
  SecondsLeft?: number;
  Forceable?: boolean;
  Reason?: string;
  Cure?: string;
  Command?: string;
}

export interface VolumeClaims {
  PluginID: string;
  ExternalID: string;
  Claims: Hold[];
  Owed: Hold[];
  Blockers: Hold[];
  Sharing?: Hold[];
  Blind?: string;
  Storage?: { ListedAt: string; Hosts: string[] };
}

export interface Release {
  Status: "done" | "held" | "unfinished" | "unconfirmed";
  Message: string;
  Left: Hold[] | null;
  Collateral: Hold[] | null;
  Consent: string[] | null;
  Blind?: string;
  Done?: string[];
  NotDone?: string[];
}

export interface OutOfService {
  Marked: boolean;
  Volatile?: boolean;
  Release?: Release;
}

export interface Pause {
  Paused: boolean;
  Volatile?: boolean;
}

export interface Forecast {
  Outcome: Outcome;
  Seconds?: number;
  AtMost?: boolean;
  Why: string;
}

export interface VolumeProtection {
  Namespace: string;
  VolumeID: string;
  PowerCut: Forecast;
  Partition: Forecast;
  AsLeader?: { PowerCut: Forecast; Partition: Forecast };
  Stuck?: boolean;
  Change?: string;
}

export interface Protection {
  Volumes: VolumeProtection[];
}

export interface Story {
  NodeID?: string;
  NodeName?: string;
  Began: string;
  Failover: boolean;
  Outage?: boolean;
  Ongoing?: boolean;
  OutageSeconds?: number;
  AgeSeconds?: number;
  Steps: { At: string; Text: string; Namespace?: string; Volumes?: string[]; Jobs?: string[] }[];
}

export interface History {
  Stories: Story[];
  Gap?: string;
  Note?: string;
}

export interface PluginCounts {
  ControllersHealthy: number;
  ControllersExpected: number;
  NodesHealthy: number;
  NodesExpected: number;
}

export interface PluginReference {
  Kind: "volume" | "job" | "allocation" | "node";
  Hidden?: boolean;
  ID: string;
  Name?: string;
  Live: boolean;
  Why: string;
  Cure?: string;
}

export interface Drill {
  Fault: "drain" | "partition" | "power";
  At: string;
  Moved: boolean;
  OutageSeconds: number;
  OverlapSeconds: number;
  LostWrites: number;
}

export interface Plugin {
  Drills?: Drill[];
  ID: string;
  Provider: string;
  Reported: PluginCounts;
  Counted: PluginCounts;
  Instances: { Type: "controller" | "node"; NodeID: string; NodeName: string; Healthy: boolean; Why?: string }[];
  References: PluginReference[];
  Stale: boolean;
}

export interface PluginRemoval {
  Removed: boolean;
  WouldRemove?: boolean;
  Message: string;
  References: PluginReference[] | null;
}
