// Node runs this file as it starts, since NODE_OPTIONS names it.
//
// Node reads no proxy variable unless it is told to, and even then `ws` and custom agents don't. So
// a connection to a web port of another machine is diverted to the proxy here, beneath them all.
// Its first bytes say where it was meant to go, and get no reply. safety_net.py does the same.
"use strict";

const childProcess = require("child_process");
const net = require("net");
const tls = require("tls");

const WEB_PORTS = [80, 443, 3128, 8080, 8443];
const LOOPBACK = /^((.+\.)?localhost\.?|(::ffff:)?127(\.\d+){3}|0\.0\.0\.0|::1?)$/i;

function divertTo(proxy, authorityFile) {
  const connect = net.Socket.prototype.connect;
  const connectTls = tls.connect;
  const credentials = Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64");

  function isDiverted({ host, port, path }) {
    return !path && host && !LOOPBACK.test(host) && WEB_PORTS.includes(Number(port));
  }

  function divert(socket, { host, port, signal, timeout }, listener) {
    const target = `${net.isIPv6(host) ? `[${host}]` : require("url").domainToASCII(host)}:${port}`;
    const options = { host: proxy.hostname, port: Number(proxy.port), signal, timeout };
    connect.call(socket, options, listener ?? undefined);
    socket.setNoDelay(true); // Otherwise the second part of a request waits 40 ms for the first.
    socket.write(
      `CONNECT ${target} HTTP/1.1\r\nhost: ${target}\r\n` +
        `proxy-authorization: Basic ${credentials}\r\nllm-cassette-diverted: node\r\n\r\n`,
    );
    return socket;
  }

  // Both functions take (options), (port, host) or (port, host, options), and then a listener.
  function parse(args) {
    if (Array.isArray(args[0])) return args[0]; // net.connect has parsed them already.
    const listener = args.find((arg) => typeof arg === "function");
    const options = args.find((arg) => arg && typeof arg === "object");
    if (options === args[0]) return [options ?? {}, listener];
    const host = typeof args[1] === "string" ? args[1] : undefined;
    return [{ port: args[0], host, ...options }, listener];
  }

  net.Socket.prototype.connect = function (...args) {
    const [options, listener] = parse(args);
    if (this.encrypted || !isDiverted(options)) return connect.apply(this, args);
    return divert(this, options, listener);
  };

  tls.connect = function (...args) {
    const [given, listener] = parse(args);
    const isOurs = !given.socket && isDiverted(given);
    if (!isOurs && !(given.socket && given.ca)) return connectTls.apply(this, args);
    const options = { ...given };
    // A client's own list of authorities replaces NODE_EXTRA_CA_CERTS.
    if (options.ca) options.ca = [].concat(options.ca, require("fs").readFileSync(authorityFile));
    if (isOurs) options.socket = divert(new net.Socket(), { host: given.host, port: given.port });
    const socket = connectTls.call(this, options, listener);
    if (isOurs && options.timeout) socket.setTimeout(options.timeout);
    return socket;
  };
}

// A process that is given an environment of its own gets our variables too, as in launching.py.
function linkChildren() {
  const replaced = (process.env.LLM_CASSETTE_REPLACED ?? "").split("|");
  const names = replaced.filter((_, place) => place % 3 === 0);
  names.push("LLM_CASSETTE_PARENT", "LLM_CASSETTE_REPLACED");
  const ours = Object.entries(process.env).filter(([name]) => names.includes(name));
  const link = Object.fromEntries(ours);
  const script = `--require "${__filename.replace(/[\\"]/g, "\\$&")}"`;

  function additionsTo(env) {
    const options = String(env.NODE_OPTIONS ?? "");
    return {
      ...(env.LLM_CASSETTE_PROXY ? {} : link),
      ...(options.includes(script) ? {} : { NODE_OPTIONS: `${script} ${options}`.trim() }),
    };
  }

  // Every function that doesn't wait for its process ends here.
  const spawn = childProcess.ChildProcess.prototype.spawn;
  childProcess.ChildProcess.prototype.spawn = function (options) {
    if (!options?.envPairs) return spawn.call(this, options);
    const env = Object.fromEntries(options.envPairs.map((pair) => pair.split(/(?<=.)=(.*)/s, 2)));
    const envPairs = Object.entries({ ...env, ...additionsTo(env) }).map((pair) => pair.join("="));
    return spawn.call(this, { ...options, envPairs });
  };

  function linked(options) {
    if (!options || typeof options !== "object" || Array.isArray(options)) return options;
    const env = {};
    const given = options.env || process.env;
    for (const name in given) env[name] = given[name]; // Node takes inherited properties too.
    return { ...options, env: { ...env, ...additionsTo(env) } };
  }

  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const run = childProcess[name];
    childProcess[name] = (file, ...args) => run(file, ...args.map(linked));
  }
}

// Bun and Deno follow the proxy variables, and have other innards.
const { LLM_CASSETTE_PROXY, LLM_CASSETTE_CA } = process.env;
if (LLM_CASSETTE_PROXY && !process.versions.bun && !process.versions.deno) {
  divertTo(new URL(LLM_CASSETTE_PROXY), LLM_CASSETTE_CA);
  linkChildren();
  require("module").syncBuiltinESMExports();
}
