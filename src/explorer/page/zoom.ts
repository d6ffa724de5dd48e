import { type ScaleLinear, scaleLinear } from 'd3-scale';
import { select } from 'd3-selection';
import { type D3ZoomEvent, zoom, zoomIdentity } from 'd3-zoom';
import { useLayoutEffect, useMemo, useState } from 'preact/hooks';
import { useWidth } from './components.tsx';
import type { Span } from './timeline.ts';

export type Zoom = ReturnType<typeof useZoom>;
export type Scale = ScaleLinear<number, number>;

const maxPixelsPerMs = 20;

/** Tracks the visible range of `sessionSpan`. Until the user zooms, the range grows with a live session. */
export function useZoom(sessionSpan: Span) {
  const [ref, width] = useWidth();
  const [zoomedSpan, setZoomedSpan] = useState<Span>();
  const behavior = useMemo(() => zoom<HTMLDivElement, unknown>().clickDistance(4), []);
  const margin = Math.max(sessionSpan.end - sessionSpan.start, 1000) * 0.025;
  const fullSpan = { start: sessionSpan.start - margin, end: sessionSpan.start + margin * 41 };
  const view = zoomedSpan ?? fullSpan;

  // The transform's scale is in pixels per millisecond, and so stays valid when the session or the window grows.
  const computeTransform = ({ start, end }: Span) => zoomIdentity.scale(width / (end - start)).translate(-start, 0);
  useLayoutEffect(() => {
    if (!ref.current || width === 0) return;
    const minScale = computeTransform(fullSpan).k;
    const element = select(ref.current);
    behavior
      // Without an explicit extent, d3 measures the element, which forces a layout of the whole plot.
      .extent([
        [0, 0],
        [width, 0],
      ])
      .scaleExtent([minScale, maxPixelsPerMs])
      .translateExtent([
        [fullSpan.start, Number.NEGATIVE_INFINITY],
        [fullSpan.end, Number.POSITIVE_INFINITY],
      ])
      .on('zoom', null);
    element.call(behavior).call(behavior.transform, computeTransform(view));
    behavior.on('zoom', ({ transform }: D3ZoomEvent<HTMLDivElement, unknown>) => {
      setZoomedSpan(
        transform.k > minScale * 1.001 ? { start: transform.invertX(0), end: transform.invertX(width) } : undefined,
      );
    });
  }, [width, fullSpan.start, fullSpan.end]);

  const selectElement = () => select(ref.current as HTMLDivElement);
  const viewMs = view.end - view.start;
  const x = scaleLinear([view.start, view.end], [0, width]);
  return {
    ref,
    width,
    view,
    x,
    isZoomed: zoomedSpan !== undefined,
    /** Zooms around `anchorTime` if that time is visible, and otherwise around the centre. */
    scaleBy(factor: number, anchorTime = Number.NaN) {
      const isVisible = anchorTime > view.start && anchorTime < view.end;
      behavior.scaleBy(selectElement(), factor, [isVisible ? x(anchorTime) : width / 2, 0]);
    },
    fit: () => behavior.scaleTo(selectElement(), 0),
    panBy: (fraction: number) => behavior.translateBy(selectElement(), -fraction * viewMs, 0),
    reveal({ start, end }: Span) {
      if (end < view.start || start > view.end) behavior.translateTo(selectElement(), start, 0);
    },
  };
}
