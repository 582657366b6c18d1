// Sends the JSON lines on standard input with @fluent-org/logger, and fails unless each is taken.
// The argument is a JSON object: `client` holds FluentClient's options, and `time` the records'
// seconds and nanoseconds.
"use strict";

const fs = require("node:fs");
const { EventTime, FluentClient } = require("@fluent-org/logger");

async function main() {
  const options = JSON.parse(process.argv[2]);
  const lines = fs.readFileSync(0, "utf8").split("\n").filter(Boolean);
  const time = new EventTime(...options.time);
  const client = new FluentClient("node", options.client);
  client.socketOn("error", fail);
  await Promise.all(lines.map((line) => client.emit("app", JSON.parse(line), time)));
  await client.disconnect();
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

main().catch(fail);
