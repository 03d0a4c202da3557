// Frame capture from the browser's camera.

import { createElement } from "./dom.js";

/** @type {Record<string, string>} */
const ERROR_MESSAGES = {
  NotAllowedError: "The browser may not use the camera. Allow it in the site's settings.",
  NotFoundError: "No camera was found.",
  NotReadableError: "The camera is in use by another program.",
};

/**
 * Opens a camera, and stops it when `signal` is aborted.
 * @param {string} deviceId empty for the default camera
 * @param {AbortSignal} signal
 */
export async function openCamera(deviceId, signal) {
  if (!navigator.mediaDevices) {
    throw new Error(
      "Browsers allow camera access only on pages served over HTTPS or from localhost.",
    );
  }
  const constraints = {
    width: { ideal: 1280 },
    deviceId: deviceId ? { exact: deviceId } : undefined,
  };
  const stream = await navigator.mediaDevices
    .getUserMedia({ video: constraints })
    .catch((error) => {
      throw new Error(
        ERROR_MESSAGES[error.name] ?? `The camera cannot be opened: ${error.message}`,
      );
    });
  const [track] = stream.getVideoTracks();
  if (signal.aborted) track.stop();
  signal.throwIfAborted();
  signal.addEventListener("abort", () => track.stop());

  const video = createElement("video", { srcObject: stream, muted: true, playsInline: true });
  await video.play();
  const devices = await navigator.mediaDevices.enumerateDevices();
  return {
    video,
    deviceId: track.getSettings().deviceId,
    cameras: devices.filter(({ kind }) => kind === "videoinput"),

    /** @returns {Promise<Blob>} */
    captureFrame() {
      const canvas = createElement("canvas", {
        width: video.videoWidth,
        height: video.videoHeight,
      });
      canvas.getContext("2d")?.drawImage(video, 0, 0);
      return new Promise((resolve, reject) => {
        const onBlob = (/** @type {Blob | null} */ blob) =>
          blob && track.readyState === "live"
            ? resolve(blob)
            : reject(signal.reason ?? new Error("The camera has stopped."));
        canvas.toBlob(onBlob, "image/jpeg", 0.92);
      });
    },
  };
}
