"""Drawing on pictures, for the tools that run without ROS too."""

import cv2
import numpy as np


def write_label(bgr: np.ndarray, label: str) -> None:
    font = cv2.FONT_HERSHEY_SIMPLEX
    bgr[:24, : cv2.getTextSize(label, font, 0.5, 1)[0][0] + 14] //= 4
    cv2.putText(bgr, label, (7, 17), font, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
