// Node runs this file as it starts, if llm_server.env() has made OPENAI_BASE_URL up.
//
// `new OpenAI()` needs that variable. `new AzureOpenAI()` reads it too, and then either ignores its
// endpoint or throws. No value suits both, so the second one alone doesn't see it.
"use strict";

const real = process.env;
const madeUp = real.OPENAI_BASE_URL;

// An app may have shortened its stack traces, or given them a form of its own.
function stack() {
  const { stackTraceLimit, prepareStackTrace } = Error;
  Reflect.set(Error, "stackTraceLimit", 10);
  Reflect.set(Error, "prepareStackTrace", (_, calls) => calls.join("\n"));
  const text = new Error().stack;
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  Reflect.set(Error, "prepareStackTrace", prepareStackTrace);
  return text;
}

const watched = new Proxy(real, {
  get(variables, name) {
    const value = variables[name];
    const isOurs = name === "OPENAI_BASE_URL" && value === madeUp;
    return isOurs && /new _?AzureOpenAI/.test(stack()) ? undefined : value;
  },
  set: (variables, name, value) => Reflect.set(variables, name, value),
});
process.env = watched;

// A proxy can't be cloned, and this is a usual way to keep a copy of the variables.
const clone = globalThis.structuredClone;
if (clone) {
  globalThis.structuredClone = (value, options) => clone(value === watched ? real : value, options);
}
