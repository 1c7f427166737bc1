// Writes lines as each engine and library prefixes them, and explains them.

import { inOrder } from "../../src/doctor/finding.ts";
import { explainLog } from "../../src/doctor/logs/explain.ts";
import { describeFindings } from "../../src/doctor/report.ts";

export const explain = async (...lines: string[]) =>
  inOrder((await explainLog([`${lines.join("\n")}\n`])).findings);
export const codesIn = async (...lines: string[]) => (await explain(...lines)).map(({ code }) => code);
export const words = (findings) => describeFindings(findings, "");

export const glog = (file, text, level = "E") => `${level}0102 10:00:00.000001    41 ${file}.cpp:9] ${text}`;
export const ucx = (file, text) => `[1798884000.000001] [host:41 :0] ${file}.c:9  UCX  ERROR ${text}`;
export const sglang = (text) => `[2027-01-02 10:00:00 TP0] ${text}`;
export const vllm = (file, text, level = "ERROR") =>
  `(Worker pid=41) ${level} 01-02 10:00:00 [${file}.py:9] ${text}`;
