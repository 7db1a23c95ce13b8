// Figures as text. A drift or a cost must read just as it does in the terminal.

const MOST_DECIMALS = 12;

const formatter = (options) => new Intl.NumberFormat("en-US", options).format;
const number = formatter({});
const short = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const percent = formatter({ style: "percent", maximumFractionDigits: 1 });
const limit = formatter({ style: "percent", maximumSignificantDigits: 6 });
const counted = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;

/** Round as Python does: from the float's exact value, and a tie to the even digit. */
function rounded(value, decimals, options = {}) {
  // Given a number, Intl would round its shortest spelling. Given text, it takes every digit.
  return formatter({
    minimumFractionDigits: decimals,
    maximumFractionDigits: decimals,
    roundingMode: "halfEven",
    ...options,
  })(value.toFixed(100));
}

/** Return a drift as a percentage, which has no decimal from 1,000% on. */
function signed(drift) {
  const decimals = Math.abs(drift) < 10 ? 1 : 0;
  return `${rounded(drift * 100, decimals, { signDisplay: "always" })}%`;
}

/** Return an amount with two significant digits or more, so that a small cost is never zero. */
function usd(amount) {
  let decimals = 2;
  while (amount && amount < Number(`1e${1 - decimals}`) && decimals < MOST_DECIMALS) decimals += 1;
  return `$${rounded(amount, decimals)}`;
}

/** Return a pair of thresholds, either of which may be off, in words like "±10%". */
function range({ under, over }) {
  if (under === over) return `±${limit(under)}`;
  const sides = [];
  if (under !== null) sides.push(`−${limit(under)}`);
  if (over !== null) sides.push(`+${limit(over)}`);
  return sides.join(" to ");
}
