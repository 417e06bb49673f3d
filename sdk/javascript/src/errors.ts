/** The one kind of error that the library gives. */

import * as bus from "./generated/bus_pb.js";

/** The name of a broker's `ErrorCode`, or one of the library's own. Later releases may add more. */
export type ErrorCode =
  | keyof typeof bus.ErrorCode
  /** No broker could be reached in time. */
  | "DISCONNECTED"
  /** The connection broke before the answer, so the request may have been carried out. */
  | "INTERRUPTED"
  /** The program has closed this client, producer or consumer. */
  | "CLOSED"
  /** The broker lacks a feature that the request needs. */
  | "UNSUPPORTED";

export class TrefoilError extends Error {
  override readonly name = "TrefoilError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: { cause?: unknown },
  ) {
    super(message, options);
  }
}

export function refusal({ code, description }: bus.Error): TrefoilError {
  const name = bus.ErrorCode[code] as ErrorCode | undefined;
  return new TrefoilError(name ?? "UNKNOWN_ERROR", description);
}

export function unexpectedAnswer(): TrefoilError {
  return new TrefoilError("UNKNOWN_ERROR", "the broker's answer does not fit the request");
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is TrefoilError {
  return error instanceof TrefoilError && codes.includes(error.code);
}

/** Whether the same request may succeed later. */
export function isTransient(error: unknown): boolean {
  return hasCode(error, "DISCONNECTED", "INTERRUPTED", "UNAVAILABLE", "STORAGE_FAILED");
}

export function describe(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
