// Per-frame result: bounding box, landmarks, face metrics and quality advice.

import { createDefinitionList, createElement } from "./dom.js";
import { formatSpectrum, getAdvice } from "./format.js";

/** @typedef {HTMLImageElement | HTMLVideoElement} MediaElement */

/**
 * Returns `[width, height]`, or zeros if the browser cannot decode the media.
 * @param {MediaElement} media
 */
const getMediaSize = (media) =>
  media instanceof HTMLImageElement
    ? [media.naturalWidth, media.naturalHeight]
    : [media.videoWidth, media.videoHeight];

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 */
function createSvgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/**
 * Creates an SVG overlay with the bounding box and landmarks.
 * @param {MediaElement} media
 * @param {Face} face
 * @param {boolean} used
 */
export function createFaceOverlay(media, { box, landmarks }, used) {
  const [width, height] = getMediaSize(media);
  const svg = createSvgElement("svg", {
    viewBox: `0 0 ${width || 2 * box.x + box.width} ${height || 2 * box.y + box.height}`,
    class: used ? "used" : "unused",
    role: "img",
    "aria-label": "The face's box and landmarks",
  });
  const dots = landmarks.map(({ x, y }) =>
    createSvgElement("circle", { cx: x, cy: y, r: box.width / 60 }),
  );
  svg.append(createSvgElement("rect", { ...box, rx: box.width / 25 }), ...dots);
  return svg;
}

/**
 * @param {MediaElement} media
 * @param {FrameOutcome} outcome
 */
export function createFrameDetails(media, { face, faceCount, used, reason }) {
  const [width, height] = getMediaSize(media);
  const tips = [
    faceCount > 1 && `${faceCount} faces are in view, and only the outlined one is judged.`,
    width === 0 && "This browser cannot show the file's format.",
    face &&
      width > 0 &&
      touchesFrameEdge(face, width, height) &&
      "The face is at the frame's edge. Center it.",
  ];
  return createElement(
    "div",
    "stack",
    createElement(
      "p",
      `advice ${used ? "success" : "warning"}`,
      createElement(
        "strong",
        {},
        used ? "The frame passes the quality checks." : getAdvice(reason),
      ),
      ...tips.map((tip) => tip && ` ${tip}`),
    ),
    face && createFaceMetrics(face),
  );
}

/**
 * @param {Face} face
 * @param {number} width
 * @param {number} height
 */
const touchesFrameEdge = ({ box }, width, height) =>
  box.x <= 0 || box.y <= 0 || box.x + box.width >= width || box.y + box.height >= height;

/** @param {Face} face */
function createFaceMetrics({ landmarks: [leftEye, rightEye], confidence, spectrum }) {
  const list = createDefinitionList([
    ["Eyes apart", `${Math.round(Math.hypot(rightEye.x - leftEye.x, rightEye.y - leftEye.y))} px`],
    ["Light", formatSpectrum(spectrum)],
    ["Detection", `${Math.round(100 * confidence)}%`],
  ]);
  list.classList.add("horizontal");
  return list;
}
